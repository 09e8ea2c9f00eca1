"""The one typed graph that every model is lowered to."""
