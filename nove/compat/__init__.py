"""Import paths that have no file: PyTorch's, and those in pickles. Internal.

`paths.py` has the tables, and `importer.py` puts them into effect.
"""
