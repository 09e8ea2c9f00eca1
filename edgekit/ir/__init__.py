"""The one typed graph that every model is lowered to.

`tensor` and `ops` are its parts. A `graph` is checked by `verify` whenever one is made, and `printer` shows it.
"""
