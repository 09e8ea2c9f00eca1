"""Find the best form of a pipeline.

A `spec` is a frozen record of choices, and `space` lists those that are allowed. `build` makes one into code, and
`search` has the gate judge them, cheapest first by their `cost`. `result.select` then picks the winner.
"""
