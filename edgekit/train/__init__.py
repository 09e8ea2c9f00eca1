"""Train the published systems into run folders."""
