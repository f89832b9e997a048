# Written by `python docs/make_api.py`.
from nove.train.tensorboard import SummaryWriter as SummaryWriter
