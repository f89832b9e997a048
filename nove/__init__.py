"""nove: neural-network training with PyTorch's spelling, on NumPy."""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing
from math import inf as inf
from math import nan as nan
from math import pi as pi

from nove.compat import importer as _importer
from nove.compat.paths import DEFERRED as _DEFERRED

# isort: split
from nove import autograd as autograd
from nove import errors as errors
from nove.autograd.autocast import autocast as autocast
from nove.autograd.autocast import get_autocast_dtype as get_autocast_dtype
from nove.autograd.autocast import is_autocast_enabled as is_autocast_enabled
from nove.autograd.debug import profile as profile
from nove.autograd.modes import enable_grad as enable_grad
from nove.autograd.modes import inference_mode as inference_mode
from nove.autograd.modes import is_grad_enabled as is_grad_enabled
from nove.autograd.modes import no_grad as no_grad
from nove.autograd.modes import set_grad_enabled as set_grad_enabled
from nove.autograd.tensor import Size as Size
from nove.autograd.tensor import Tensor as Tensor
from nove.backend.determinism import (
    are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled,
)
from nove.backend.determinism import use_deterministic_algorithms as use_deterministic_algorithms
from nove.backend.devices import device as device
from nove.backend.devices import get_default_device as get_default_device
from nove.backend.devices import set_default_device as set_default_device
from nove.backend.dtype_names import *
from nove.backend.matmul_precision import (
    get_float32_matmul_precision as get_float32_matmul_precision,
)
from nove.backend.matmul_precision import (
    set_float32_matmul_precision as set_float32_matmul_precision,
)
from nove.backend.threads import get_num_threads as get_num_threads
from nove.backend.threads import set_num_threads as set_num_threads
from nove.errors import CorruptFileError as CorruptFileError
from nove.errors import MismatchError as MismatchError
from nove.errors import StoreError as StoreError
from nove.ops.arithmetic import *
from nove.ops.comparison import *
from nove.ops.complex_numbers import *
from nove.ops.conversion import *
from nove.ops.creation import *
from nove.ops.gather import *
from nove.ops.indexing import *
from nove.ops.join import *
from nove.ops.linalg import *
from nove.ops.protocols import *
from nove.ops.random import *
from nove.ops.reduction import *
from nove.ops.selection import *
from nove.ops.sort import *
from nove.ops.spellings import *
from nove.ops.split import *
from nove.ops.unary import *
from nove.ops.views import *

__version__ = "0.2.0.dev0"

_PACKAGES = (
    "amp",
    "compiler",
    "cuda",
    "data",
    "distributed",
    "distributions",
    "fft",
    "func",
    "linalg",
    "models",
    "nn",
    "onnx",
    "optim",
    "special",
    "store",
    "text",
    "train",
    "utils",
    "vision",
)
_HOMES = {
    "Checkpointer": "train",
    "ParamStore": "store",
    "Trainer": "train",
    "compile": "compiler",
    "load": "store",
    "save": "store",
    **dict.fromkeys(
        """conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d cosine_similarity
        group_norm layer_norm rms_norm bilinear celu channel_shuffle hardshrink pairwise_distance
        pdist prelu selu adaptive_avg_pool1d avg_pool1d max_pool1d pixel_shuffle pixel_unshuffle
        relu_""".split(),  # noqa: SIM905
        "nn.functional",
    ),
    **{name: home for home, names in _DEFERRED.items() for name in names.split()},
    "vmap": "func",
}
"""The packages above the tensor, and the names from them, load on first use."""

if _typing.TYPE_CHECKING:
    from nove import accelerator as accelerator
    from nove import amp as amp
    from nove import backends as backends
    from nove import compiler as compiler
    from nove import cuda as cuda
    from nove import data as data
    from nove import distributed as distributed
    from nove import distributions as distributions
    from nove import fft as fft
    from nove import func as func
    from nove import hub as hub
    from nove import jit as jit
    from nove import linalg as linalg
    from nove import models as models
    from nove import multiprocessing as multiprocessing
    from nove import nn as nn
    from nove import onnx as onnx
    from nove import optim as optim
    from nove import profiler as profiler
    from nove import signal as signal
    from nove import special as special
    from nove import store as store
    from nove import testing as testing
    from nove import text as text
    from nove import train as train
    from nove import utils as utils
    from nove import vision as vision
    from nove.compiler import compile as compile
    from nove.func import vmap as vmap
    from nove.nn.functional import adaptive_avg_pool1d as adaptive_avg_pool1d
    from nove.nn.functional import avg_pool1d as avg_pool1d
    from nove.nn.functional import conv1d as conv1d
    from nove.nn.functional import conv2d as conv2d
    from nove.nn.functional import conv3d as conv3d
    from nove.nn.functional import conv_transpose1d as conv_transpose1d
    from nove.nn.functional import conv_transpose2d as conv_transpose2d
    from nove.nn.functional import conv_transpose3d as conv_transpose3d
    from nove.nn.functional import cosine_similarity as cosine_similarity
    from nove.nn.functional import group_norm as group_norm
    from nove.nn.functional import layer_norm as layer_norm
    from nove.nn.functional import max_pool1d as max_pool1d
    from nove.nn.functional import pixel_shuffle as pixel_shuffle
    from nove.nn.functional import pixel_unshuffle as pixel_unshuffle
    from nove.nn.functional import relu_ as relu_
    from nove.nn.functional import rms_norm as rms_norm
    from nove.ops.arrangement import *
    from nove.ops.binary import *
    from nove.ops.buffers import *
    from nove.ops.calculus import *
    from nove.ops.einsum import *
    from nove.ops.histogram import *
    from nove.ops.matrix_spellings import *
    from nove.ops.printing import *
    from nove.ops.products import *
    from nove.ops.sampling import *
    from nove.ops.scan import *
    from nove.ops.scatter import *
    from nove.ops.softmax import *
    from nove.ops.special import *
    from nove.ops.spectrogram import *
    from nove.ops.statistics import *
    from nove.ops.strides import *
    from nove.store import ParamStore as ParamStore
    from nove.store import load as load
    from nove.store import save as save
    from nove.train import Checkpointer as Checkpointer
    from nove.train import Trainer as Trainer
else:

    def __getattr__(name):
        if name in _PACKAGES:
            return _importlib.import_module(f"nove.{name}")
        if name.startswith("_foreach_"):
            family = _importlib.import_module("nove.ops.foreach")
            if function := family.foreach(name.removeprefix("_foreach_")):
                return function
        if name in _HOMES:
            globals()[name] = getattr(_importlib.import_module(f"nove.{_HOMES[name]}"), name)
            return globals()[name]
        raise AttributeError(f"module 'nove' has no attribute {name!r}")

    __all__ = [
        name
        for name, value in globals().items()
        if not name.startswith("_") and not isinstance(value, _types.ModuleType)
    ]
    __all__ += ["autograd", "errors", *_PACKAGES, *_HOMES]

_importer.extend(_sys.modules[__name__])
_importer.publish(_sys.modules[__name__])
_importer.teach_loaded_neighbours()
