"""Quantization as passes on a network's graph.

`dynamic` rounds the weights and leaves the activations float. `integer` makes those int8 too, by the ranges that
`activity` measures through the compiled float C. `gptq` rounds the weights of either, and `schemes` names them.
"""
