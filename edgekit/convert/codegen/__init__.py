"""Generate C from the IR: constants, the memory plan and the call sequence. The kernels are in ../kernels."""
