"""Graph to graph. Each pass returns a new one, which is verified as it is made."""
