"""The fidelity gate: a form ships only if it gives the source's answers, where and as it will be called.

`judge` holds a candidate to the `checks`, on real samples and on `probes`. `staged` runs the bundle's own files.
"""
