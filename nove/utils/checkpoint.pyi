# Written by `python -m tests.make_stubs`.
from nove.autograd.checkpoint import checkpoint as checkpoint
from nove.autograd.checkpoint import checkpoint_sequential as checkpoint_sequential
