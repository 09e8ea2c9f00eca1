"""Compile generated C for a CPU level."""
