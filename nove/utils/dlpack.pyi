# Written by `python docs/make_api.py`.
from nove import from_dlpack as from_dlpack
from nove.ops.protocols import to_dlpack as to_dlpack
