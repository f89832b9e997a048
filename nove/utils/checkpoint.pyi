# Written by `python docs/make_api.py`.
from nove.autograd.checkpoint import checkpoint as checkpoint
from nove.autograd.checkpoint import checkpoint_sequential as checkpoint_sequential
