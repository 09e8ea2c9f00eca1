"""Models in their own frameworks: how each is recognized, lowered to the graph, and asked for its answers.

Each framework is a file or a folder here that defines an `IMPORTER`; see `protocol`. Training stores lowered models
in run folders, so this package sits below both it and the converter.
"""
