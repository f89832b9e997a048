"""Automatic differentiation: gradients on request, ops of your own, and checks of them."""

from nove.autograd.debug import detect_anomaly, set_detect_anomaly
from nove.autograd.engine import backward, grad
from nove.autograd.function import Function
from nove.autograd.gradcheck import gradcheck, gradgradcheck
from nove.autograd.variable import Variable

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "set_detect_anomaly",
]
