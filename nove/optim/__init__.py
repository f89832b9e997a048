"""Optimizers and learning-rate schedules."""

from nove.optim import lr_scheduler, swa_utils
from nove.optim.adafactor import Adafactor
from nove.optim.adam import Adam, AdamW
from nove.optim.adam_variants import Adamax, NAdam, RAdam
from nove.optim.adaptive import Adadelta, Adagrad, RMSprop
from nove.optim.asgd import ASGD
from nove.optim.lbfgs import LBFGS
from nove.optim.muon import Muon
from nove.optim.optimizer import Optimizer
from nove.optim.rprop import Rprop
from nove.optim.sgd import SGD

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
    "swa_utils",
]
