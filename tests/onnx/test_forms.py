"""Each primitive's ONNX form gives its kernel's results.

`NOVE_ONNX_OPS=static` also exports each case of the op tables, and `=dynamic` does so with every
axis that can be dynamic.
"""

import os
import pkgutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

import nove
import nove.nn.functional as F
import nove.ops
from nove import nn
from nove.autograd.primitive import PRIMITIVES
from nove.errors import ExportError
from nove.kernels.formulas import VOCABULARY, math_for
from nove.onnx import Dim, export
from nove.ops.pointwise import Pointwise
from tests import op_table
from tests.onnx.runtime import assert_agrees, assert_exports, opened, operators

RECORDED = "copy move read reshape_copy"
CHECKS = """check_constraint check_divisor check_info check_probabilities check_range check_variance
    require"""
TRAINING = """adadelta adafactor adagrad adam adamax asgd attend_next broadcast_back conv_bias_grad
    conv_weight_grad copy_constant copy_like count_step cut_view embed nadam place_view radam
    rmsprop rprop scale sgd spread sum_of_squares sum_to unit_seed attention_dropout
    batch_statistics add_all_into clear_all"""
RANDOM = """binomial choose dropout log_gamma log_gamma_slope normal one_of poisson randint
    random_key randperm uniform von_mises"""
COMPLEX = """complex complex_acosh complex_asinh complex_sigmoid conj fft irfft magnitude rfft
    view_as_complex view_as_real"""
MATRICES = """cholesky cholesky_solve cofactors det eig eigh eigvalsh geqrf invert lu_factor
    matrix_exp permutation pinv qr slogdet solve solve_triangular svd svdvals"""
OTHERS = """as_strided bessel_i bincount copysign ctc erfc erfcx frexp gamma_cdf gcd hypot lcm
    left_shift lgamma log_ndtr ndtri nextafter polygamma repeated_indices right_shift signbit unique
    view_dtype"""


LACKING = """
import importlib, pkgutil, nove
from nove.autograd.primitive import PRIMITIVES
from nove.onnx.forms import form_of
for package in nove.ops, nove.distributions, nove.models, nove.nn, nove.optim:
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
print(*(name for name in PRIMITIVES if not form_of(name) and not name.endswith("_backward")))
"""


def test_the_primitives_that_have_no_form():
    # In a process of its own, since other tests declare primitives too.
    lacking = subprocess.check_output([sys.executable, "-c", LACKING], text=True).split()
    listed = " ".join([RECORDED, CHECKS, TRAINING, RANDOM, COMPLEX, MATRICES, OTHERS]).split()
    assert {*lacking} == {*listed}


@pytest.mark.parametrize("name", VOCABULARY)
def test_each_function_of_a_formula(name, monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "sample", None)
    count = {"arctan2": 2, "fmod": 2, "maximum": 2, "minimum": 2}.get(name, 1)

    def formula(m, a, b):
        operands = {"where": (a > b, a, 2), "round": (a, 1)}.get(name, (a, b)[:count])
        return getattr(m, name)(*operands)

    primitive = Pointwise("sample", formula, boolean=name.startswith("is"))
    a = nove.tensor([-7.31, -1, -0.4, -1e-6, 0, 1e-6, 0.27, 1, 8, 30, np.inf, np.nan])
    b = nove.tensor([2, -3, -0.1, 1, -2, 0, 0.5, 1, -3, 7, 1, 1])
    with np.errstate(all="ignore"):
        expected = formula(math_for(a.numpy()), a.numpy(), b.numpy())
    found = opened(export(lambda a, b: primitive(a, b), (a, b))).run(
        None, {"a": a.numpy(), "b": b.numpy()}
    )
    np.testing.assert_allclose(found[0], expected, 1e-5, 1e-7 * name.startswith(("logi", "normal")))


def images(batch, height, width):
    return (nove.randn(batch, 4, height, width),)


def changed(x):
    y = x.clone()
    rows = y.transpose(1, 2)[:, 1:]
    y[:, :2] *= 2
    rows[..., -1] = rows[..., 0] + 1
    y[y > 1] = 0
    y[:, [0, 3]] += x[:, 1:3]
    return y.relu_(), rows


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6), nn.MaxPool2d(3, 2, 1)],
        lambda: [nn.Conv2d(4, 4, 2, padding="same"), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)],
        lambda: [nn.MaxPool2d(2, ceil_mode=True), nn.AvgPool2d(3, 2, 1, True, False)],
        lambda: [nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.AdaptiveAvgPool2d(3)],
        lambda: [nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=0.7), nn.Upsample(9)],
        lambda: [nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Upsample(6, mode="bicubic")],
        lambda: [nn.ReflectionPad2d(2), nn.PixelShuffle(2), nn.Unfold(2, stride=2)],
    ],
)
def test_layers_for_images(layers):
    model = nn.Sequential(*layers()).eval()
    assert_exports(model, images, "b-hw", (1, 12, 12), (3, 9, 22), (2, 31, 10))


def test_maxima_are_put_back_in_their_places():
    def model(x):
        y, places = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
        return places, F.max_unpool2d(
            *F.max_pool2d(y, 2, return_indices=True), 2, output_size=y.shape
        )

    assert_exports(model, images, "b-hw", (1, 8, 8), (2, 11, 14))


def test_writes_through_views():
    assert_exports(changed, images, "b-hw", (2, 3, 4), (3, 5, 2), (1, 2, 2))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers_become_their_operators(kind):
    model = getattr(nn, kind)(3, 5, 2, batch_first=True, bidirectional=True)
    draw = lambda *sizes: (nove.randn(*sizes, 3),)  # noqa: E731
    assert kind in operators(assert_exports(model, draw, "bt-", (1, 4), (3, 9), (2, 1)))


@pytest.mark.parametrize(
    ("opset", "expected"), [(13, "Erf"), (17, "LayerNormalization"), (23, "Gelu")]
)
def test_a_transformer_layer_in_each_opset(opset, expected):
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu").eval()

    def model(x, padding):
        return F.rms_norm(layer(x, src_key_padding_mask=padding), [8])

    def draw(length, batch):
        return nove.randn(length, batch, 8), nove.arange(length) > nove.arange(batch)[:, None] - 1

    program = assert_exports(model, draw, "tb- bt", (5, 2), (3, 4), opset_version=opset)
    assert expected in operators(program)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: nove.linalg.inv(x), "invert at .*test_forms.py:.* no ONNX form"),
        (lambda x: nove.fft.fft(x).abs(), "cannot be exported"),
        (lambda x: F.pad(x, (1, 1), "circular"), "opset_version=19"),
        (lambda x: x + nove.randn_like(x), "random numbers"),
    ],
)
def test_what_has_no_form_is_refused(function, message):
    with pytest.raises(ExportError, match=message):
        export(function, nove.randn(4, 4), opset_version=18)


def op_cases():
    import tests.ops

    for found in (
        pkgutil.iter_modules(tests.ops.__path__) if os.environ.get("NOVE_ONNX_OPS") else ()
    ):
        for suite in vars(import_module(f"tests.ops.{found.name}")).values():
            if isinstance(suite, type) and hasattr(suite, "test_devices_and_layouts_agree"):
                yield from suite.test_devices_and_layouts_agree.pytestmark[0].args[1]


@pytest.mark.parametrize("case", [*op_cases()], ids=str)
def test_a_case_of_the_op_tables_is_right_or_refused(case):
    dtype = "float32" if "float32" in case.dtypes else case.dtypes[0]

    def inputs():
        return [x.detach() for x in op_table.make_inputs(nove, case, dtype)]

    def model(*given):
        return op_table.evaluate(nove, case, given[: len(case.inputs)])

    example = inputs() or [nove.zeros(1)]
    is_dynamic = os.environ["NOVE_ONNX_OPS"] == "dynamic"
    shapes = [[Dim.AUTO if n and is_dynamic else None for n in x.shape] for x in example]
    try:
        program = export(model, example, dynamic_shapes=shapes)
    except ExportError as error:
        pytest.skip(str(error))
    assert_agrees(opened(program), model, *(inputs() or example), tolerance=1e-4)
