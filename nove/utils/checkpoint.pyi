# Written by `python docs/make_api.py`.
from nove.autograd.checkpoint import checkpoint as checkpoint
