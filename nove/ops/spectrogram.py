"""The short-time Fourier transform, its inverse, and the windows that go with them."""

from __future__ import annotations

from typing import Unpack

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend.arguments import whole_number
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops import fourier, signal_windows
from nove.ops.arguments import check_inexact, require
from nove.ops.complex_numbers import view_as_real
from nove.ops.creation import Options, arange
from nove.ops.op import op_in
from nove.ops.padding import pad

__all__ = [
    "bartlett_window", "blackman_window", "hamming_window", "hann_window", "istft", "kaiser_window",
    "stft",
]  # fmt: skip


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that ends at 0. If `periodic`, it lacks the last point, as `stft` needs."""
    return signal_windows.hann(window_length, sym=not periodic, **options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """`alpha - beta * cos(angle)`, over one turn."""
    return signal_windows.general_cosine(
        window_length, a=[alpha, beta], sym=not periodic, **options
    )


def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`signal.windows.blackman`, by default periodic."""
    return signal_windows.blackman(window_length, sym=not periodic, **options)


def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`signal.windows.bartlett`, by default periodic."""
    return signal_windows.bartlett(window_length, sym=not periodic, **options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """`signal.windows.kaiser`, by default periodic."""
    return signal_windows.kaiser(window_length, beta=beta, sym=not periodic, **options)


def _framing(
    name: str, x: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` points."""
    n_fft = whole_number(f"{name}: n_fft", n_fft, 1)
    hop = whole_number(f"{name}: hop_length", n_fft // 4 if hop is None else hop, 1)
    length = whole_number(f"{name}: win_length", n_fft if length is None else length, 1, n_fft)
    window = x.new_ones(length, dtype=x.dtype.to_real()) if window is None else window
    if shape_of(window) != (length,):
        raise ShapeError(f"{name}: the window needs shape {(length,)}, not {shape_of(window)}.")
    return hop, pad(window, [(n_fft - length) // 2, (n_fft - length + 1) // 2])


@op_in(Cast.FLOAT32)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of overlapping frames, from `(batch?, time)` to `(batch?, frequency, frame)`.

    With `center`, frame `t` has its middle at `t * hop_length`. `hop_length` defaults to a quarter
    of `n_fft`. Real input needs `return_complex=True`, or False for the two parts as floats.
    """
    check_inexact("stft", input)
    hop, taper = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or taper.is_complex()
    if return_complex is None and not is_complex:
        raise ArgumentError("stft of a real signal needs return_complex=True, or False for floats.")
    if center and align_to_window is not None:
        raise ArgumentError("stft takes align_to_window only with center=False.")
    if onesided and is_complex:
        raise ArgumentError("stft of a complex signal or window cannot be onesided.")
    margin = (n_fft - (win_length or n_fft)) // 2 if align_to_window else n_fft // 2 * center
    if input.ndim not in (1, 2) or input.shape[-1] + 2 * margin < n_fft:
        raise ShapeError(f"stft needs signals of {n_fft} points or more, not {shape_of(input)}.")
    x = pad(input, [margin, margin], pad_mode if center else "constant") if margin else input
    transform = fourier.fft if is_complex or onesided is False else fourier.rfft
    spectra = transform(x.unfold(-1, n_fft, hop) * taper, norm="ortho" if normalized else None).mT
    return view_as_real(spectra) if return_complex is False else spectra


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    *batch, count, size = frames.shape
    places = arange((count - 1) * hop + size, device=frames.device)
    total = frames.new_zeros(*batch, len(places))
    return total.index_add_(-1, places.unfold(0, size, hop).flatten(), frames.flatten(-2))


@op_in(Cast.FLOAT32)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `input`, cut or extended to `length` if given."""
    if not input.is_complex():
        raise DTypeError(f"istft needs complex spectra, not {input.dtype}; use view_as_complex.")
    hop, taper = _framing("istft", input, n_fft, hop_length, win_length, window)
    if input.ndim not in (2, 3) or not input.numel():
        raise ShapeError(f"istft needs shape (batch?, frequency, frame), not {shape_of(input)}.")
    onesided = input.shape[-2] != n_fft if onesided is None else onesided
    if input.shape[-2] != (count := n_fft // 2 + 1 if onesided else n_fft):
        raise ShapeError(f"istft: n_fft={n_fft} needs {count} frequencies, not {input.shape[-2]}.")
    if onesided if return_complex else taper.is_complex():
        raise ArgumentError("istft: a complex signal needs return_complex, and both sides.")
    transform = fourier.ifft if return_complex else fourier.irfft
    frames = transform(input.mT, n_fft, norm="ortho" if normalized else None) * taper
    start = n_fft // 2 * center
    stop = -start or None if length is None else start + whole_number("istft: length", length, 0)
    weights = _overlap_add((taper * taper).expand(frames.shape[-2:]), hop)[start:stop]
    require(
        ~(weights.detach().abs() < 1e-11),
        "istft: the windows leave points uncovered. Use center=True, or a smaller hop_length.",
    )
    signal = _overlap_add(frames, hop)[..., start:stop] / weights
    return signal if length is None else pad(signal, [0, length - signal.shape[-1]])


@methods
class SpectrogramMethods:
    """The short-time transforms as methods."""

    istft = istft
    stft = stft
