# Written by `python -m tests.make_stubs`.
from nove.utils import checkpoint as checkpoint
from nove.utils import data as data
from nove.utils import dlpack as dlpack
from nove.utils import tensorboard as tensorboard
