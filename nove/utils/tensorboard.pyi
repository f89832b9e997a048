# Written by `python -m tests.make_stubs`.
from nove.train.tensorboard import SummaryWriter as SummaryWriter
