from functools import partial

import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.signal import windows
from tests import op_table
from tests.op_table import WIDE, positive, suite
from tests.op_table import complex_normal as z

case = partial(op_table.case, dtypes=WIDE)
WINDOWS = [f"{name}_window" for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")]
WINDOWS += [f"signal.windows.{name}" for name in ("cosine", "exponential", "gaussian", "nuttall")]

TestFourier = suite(
    case("lib.fft.fft(a, 4), lib.fft.ifft2(a, norm='ortho'), lib.fft.fftshift(a)", z((2, 2))),
    case("lib.fft.rfft(a), lib.fft.rfft(a, 4, 0), lib.fft.ihfft2(a, norm='forward')", (2, 3)),
    case("lib.fft.irfft(a, 3), lib.fft.irfft2(a), lib.fft.hfftn(a, (1, 4))", z((2, 2))),
    case(
        "lib.istft(y := lib.stft(a, 4, 2, 3, b, return_complex=True), 4, 2), y", (4,), positive(3)
    ),
    case(
        "[f(a) for f in (lib.fft.ifft, lib.fft.fft2, lib.fft.fftn, lib.fft.ifftn)]",
        z((1, 3)),
        order=1,
    ),
    case(
        "[f(a) for f in (lib.fft.hfft, lib.fft.hfft2, lib.fft.irfftn, lib.fft.ifftshift)]",
        z((2, 2)),
        order=1,
    ),
    case(
        "[f(a) for f in (lib.fft.ihfft, lib.fft.ihfftn, lib.fft.rfft2, lib.fft.rfftn)]",
        (2, 2),
        order=1,
    ),
    case(
        "lib.fft.fftfreq(5, device=a.device), lib.fft.rfftfreq(4, 2, device=a.device)", (), order=0
    ),
    *(case(f"lib.{name}(5, device=a.device)", (), order=0) for name in WINDOWS),
    in_databases=True,
)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_the_transforms_are_numpys(name, norm, device):
    x = nove.randn(5, 4, dtype=nove.double if name in ("rfft", "ihfft") else nove.cdouble)
    calls = [(name, n, axis) for n in (None, 1, 2, 3, 8) for axis in (0, -1)]
    calls += [(f"{name}n", (3, 6), (1, 0)), (f"{name}2", None, (0, 1))] * ("h" not in name)
    for function, n, axis in calls:
        found = getattr(nove.fft, function)(x.to(device), n, axis, norm)
        expected = getattr(np.fft, function)(x.numpy(), n, axis, norm)
        np.testing.assert_allclose(found.cpu().numpy(), expected, 0, 1e-12, strict=True)
        single = x.to(device, nove.cfloat if x.is_complex() else nove.float)
        found = getattr(nove.fft, function)(single, n, axis, norm)
        assert found.dtype.to_real() is nove.float32
        np.testing.assert_allclose(found.tolist(), expected, 0, 1e-5)


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies_and_windows_are_numpys(n, device):
    pairs = [
        (nove.fft.fftfreq(n, 0.5, device=device), np.fft.fftfreq(n, 0.5)),
        (nove.fft.rfftfreq(n, 0.5, device=device), np.fft.rfftfreq(n, 0.5)),
        (nove.hann_window(n, False, device=device), np.hanning(n)),
        (nove.hamming_window(n, False), np.hamming(n)),
        (nove.blackman_window(n, False), np.blackman(n)),
        (nove.bartlett_window(n, False), np.bartlett(n)),
        (nove.kaiser_window(n, False, 3), np.kaiser(n, 3)),
        (windows.hann(n, sym=False), np.hanning(n + 1)[:-1] if n > 1 else [1]),
    ]
    for found, expected in pairs:
        assert found.dtype is nove.float32
        np.testing.assert_allclose(found.tolist(), expected, 0, 1e-7)


def test_istft_undoes_stft(device):
    x, window = nove.randn(2, 100, device=device), nove.hann_window(12, device=device)
    spectra = x.stft(16, 3, 12, window, return_complex=True)
    assert spectra.shape == (2, 9, 34)
    assert nove.allclose(spectra.istft(16, 3, 12, window, length=100), x, atol=1e-5)


def test_autocast_transforms_in_float32():
    with nove.autocast("cpu"):
        assert nove.fft.rfft(nove.ones(2, 2) @ nove.ones(2, 2)).dtype is nove.complex64


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nove.fft.rfft(x * 1j), DTypeError, "needs real numbers"),
        (lambda x: nove.fft.fft(x.half()), DTypeError, "float16"),
        (lambda x: nove.fft.fft(x, norm="unit"), ArgumentError, "norm must be"),
        (lambda x: nove.fft.fft(x, 0), ArgumentError, "at least 1"),
        (lambda x: nove.fft.irfft(x[:1]), ShapeError, "lengths"),
        (lambda x: nove.fft.fftn(x, (2, 2), 0), ArgumentError, "equally long"),
        (lambda x: nove.fft.fft2(x), IndexError, "out of range"),
        (lambda x: x.stft(4), ArgumentError, "return_complex=True"),
        (lambda x: x.stft(4, window=x), ShapeError, "window needs"),
        (lambda x: x.istft(4), DTypeError, "view_as_complex"),
        (lambda x: x.cfloat().view(2, 4).istft(2, 3), ArgumentError, "uncovered"),
        (lambda x: nove.hann_window(4, dtype=nove.long), DTypeError, "floats"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.ones(8))
