# Written by `python -m tests.make_stubs`.
from nove import from_dlpack as from_dlpack
from nove.ops.protocols import to_dlpack as to_dlpack
