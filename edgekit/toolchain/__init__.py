"""Compile generated C for a CPU level, and run it on an emulated core."""
