"""What edgekit reads and writes: bundles, run folders, input schemas, tables and images."""
