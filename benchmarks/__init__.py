"""Speed targets, measured against peers in one interleaved run: `make bench`."""
