"""From a graph to C: a schedule of kernel calls on planned buffers (`scheduling`), then its text (`emitter`).

The hand-written kernels are in kernels/.
"""
