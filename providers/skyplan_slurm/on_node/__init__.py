"""Programs that run on a node, with the standard library of Python 3.6 alone."""
