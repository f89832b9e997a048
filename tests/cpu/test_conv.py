"""What the conformance cases cannot show: which method ran, and shapes that span several blocks."""

from itertools import product

import numpy as np
import pytest

from nove.backend.threads import set_num_threads
from nove.kernels import conv as kernels
from nove.kernels.windows import channels_first
from tests.cpu.cases import Draw
from tests.cpu.cases.windows import window
from tests.cpu.test_conformance import assert_close, in_float64

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from nove.cpu.convolution import direct, winograd
from nove.cpu.convolution.regions import regions_of

WINOGRAD = winograd.convolve, winograd.convolve_transposed, winograd.weight_grad
DIRECT = (
    lambda *args: direct.convolve(*args, 1, False),
    lambda *args: direct.convolve(*args, 1, True),
    lambda *args: direct.weight_grad(*args, 1),
)


def check_all_three(method, images, inputs, outputs, each):
    convolve, transposed, weight_grad = method
    draw = Draw()
    x, grad = draw(images, *each.input, inputs), draw(images, *each.output, outputs)
    weight, bias = draw(outputs, inputs, *each.size), draw(outputs)
    results = [
        channels_first(convolve(x, weight, bias, each)),
        channels_first(transposed(grad, weight, None, each)),
        weight_grad(grad, x, each),
    ]
    x, grad, weight, bias = in_float64([channels_first(x), channels_first(grad), weight, bias])
    expected = [
        kernels.conv.portable(x, weight, bias, each, 1),
        kernels.conv_input_grad.portable(grad, weight, each, 1),
        kernels.conv_weight_grad.portable(grad, x, each, 1),
    ]
    assert_close(results, expected, f"{images}, {inputs}, {outputs}, {each}")
    assert results[2].flags.c_contiguous


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("images", "inputs", "outputs", "size", "padding"),
    [
        (1, 1, 1, (1, 1), 1),
        (9, 17, 70, (29, 31), 1),
        (9, 150, 161, (14, 15), 1),
        (1, 2048, 16, (22, 23), 0),
        (2, 16, 32, (5, 3), 4),
    ],
)
def test_winograd(threads, images, inputs, outputs, size, padding):
    set_num_threads(threads)
    check_all_three(WINOGRAD, images, inputs, outputs, window(size, 3, 1, padding))


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("images", "inputs", "outputs", "each"),
    [
        (3, 3, 64, window((91, 80), 7, 2, 3)),
        (4, 300, 130, window((15, 15), 3, 2, 1)),
        (1, 2000, 3, window((9, 9), 7, 1, 2)),
        (1, 1600, 2, window((5, 6), 3, 1, 1)),
        (9, 40, 256, window((3, 3, 3), 3, 1, 1)),
        (1, 8, 9, window((9001,), 9, 3, 4, 2)),
    ],
)
def test_direct_sums(threads, images, inputs, outputs, each):
    set_num_threads(threads)
    check_all_three(DIRECT, images, inputs, outputs, each)


def test_winograd_gives_up_on_infinity_in_any_position():
    each, weight = window((7, 9), 3, 1, 1), Draw()(2, 1, 3, 3)
    for position in range(7 * 9):
        x = np.ones((1, 7, 9, 1), np.float32)
        x.flat[position] = np.inf
        assert winograd.convolve(x, weight, None, each) is None
        assert winograd.weight_grad(x, np.ones_like(x), each) is None


def test_winograd_is_chosen_for_large_3x3_layers_only():
    assert winograd.pays(4, 48, 96, window((20, 20), 3, 1, 1))
    assert not winograd.pays(4, 3, 96, window((20, 20), 3, 1, 1))
    assert not winograd.pays(64, 256, 256, window((1, 1), 3, 1, 1))
    assert not winograd.pays(4, 48, 96, window((20, 20), 3, 2, 1))


def test_without_winograd_nothing_non_negative_gives_a_negative_result(monkeypatch):
    draw, each = Draw(), window((20, 20), 3, 1, 1)
    x, weight = abs(draw(4, 48, 20, 20)), abs(draw(96, 48, 3, 3))
    x[:, :, 5:14] = 0
    convolve = kernels.conv.stand_ins["cpu"]
    monkeypatch.delenv("NOVE_WINOGRAD", raising=False)
    assert -1e-3 < convolve(x, weight, None, each, 1).min() < 0
    monkeypatch.setenv("NOVE_WINOGRAD", "off")
    assert convolve(x, weight, None, each, 1).min() == 0
    monkeypatch.setenv("NOVE_WINOGRAD", "no")
    with pytest.raises(ValueError, match="NOVE_WINOGRAD"):
        convolve(x, weight, None, each, 1)


@pytest.mark.parametrize("transposed", [False, True])
def test_regions_list_each_tap_inside_the_image_once(transposed):
    def listed(box):
        offsets = np.array([box[1:3]])
        for length, *strides in box[3:].reshape(-1, 3):
            offsets = (np.arange(length)[:, None, None] * strides + offsets).reshape(-1, 2)
        assert len(offsets) == box[0]
        return offsets.tolist()

    for size, stride, padding, dilation in product((1, 3, 4), (1, 2, 3, 6), (0, 2, 7), (1, 2, 4)):
        each = window((13,), size, stride, padding, dilation, extra=size % 2)
        reads = product(range(each.output[0]), range(size))
        reads = [(at * stride + tap * dilation - padding, at, tap) for at, tap in reads]
        expected = [(b, a, k) if transposed else (a, b, k) for a, b, k in reads if 0 <= a < 13]
        boxes = regions_of(each, transposed, 1, (1, 1, 1), (1, 0, 0))
        regions = [(listed(places), listed(taps)) for places, taps in boxes]
        found = [(a + b, to, k) for places, taps in regions for a, to in places for b, k in taps]
        assert sorted(found) == sorted(expected), each
        targets = sorted(to for places, _ in regions for _, to in places)
        assert targets == list(range(13 if transposed else each.output[0])), each
