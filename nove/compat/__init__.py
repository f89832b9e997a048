"""What code that was written for PyTorch expects, beyond ops and layers. Internal.

`paths.py` has the import paths that have no file, and `importer.py` puts them into effect.
`startup/` and `torch_alias.py` are `nove run`. The other files are the switches behind those paths,
and what lets neighbouring libraries take nove's tensors.
"""
