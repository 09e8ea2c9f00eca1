"""What edgekit writes and reads back: bundles and run folders."""
