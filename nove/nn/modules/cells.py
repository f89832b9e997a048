"""Recurrent cells, which take one step at a time, and what they share with recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import DeviceLike
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.nn import init
from nove.nn.module import Module
from nove.nn.modules.options import non_default, size, switch
from nove.nn.modules.weights import DTypeLike, blank
from nove.ops import recurrent as ops
from nove.ops.linalg import linear
from nove.ops.unary import relu, tanh

States: TypeAlias = Sequence[Tensor]
"""The hidden state, and after it an LSTM's cell."""

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN_TANH": tanh, "RNN_RELU": relu}


def mode_of(nonlinearity: str) -> str:
    """The mode of an Elman network."""
    if nonlinearity not in ("tanh", "relu"):
        raise ArgumentError(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}.')
    return f"RNN_{nonlinearity.upper()}"


class Recurrent(Module):
    """Sets of recurrent weights, told apart by a suffix on their names, and how to run one."""

    proj_size = 0

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if mode not in _GATES:
            raise ArgumentError(f"mode must be one of {', '.join(_GATES)}, not {mode!r}.")
        self.mode, self.bias = mode, switch("bias", bias)
        self.input_size = size("input_size", input_size, 1)
        self.hidden_size = size("hidden_size", hidden_size, 1)

    def _add_weights(self, suffix: str, width: int, device: DeviceLike, dtype: DTypeLike) -> None:
        rows = _GATES[self.mode] * self.hidden_size
        shapes: dict[str, tuple[int, ...]]
        shapes = {
            "weight_ih": (rows, width),
            "weight_hh": (rows, self.proj_size or self.hidden_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = self.proj_size, self.hidden_size
        for name, shape in shapes.items():
            setattr(self, name + suffix, blank(shape, device, dtype))

    def _weights(self, suffix: str) -> list[Any]:
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        found = [getattr(self, name + suffix) for name in names[: 4 if self.bias else 2]]
        return found if self.bias else [*found, None, None]

    def _projection(self, suffix: str) -> Tensor | None:
        return getattr(self, f"weight_hr{suffix}") if self.proj_size else None

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from within `1 / sqrt(hidden_size)` of zero."""
        bound = self.hidden_size**-0.5
        for param in self.parameters():
            init.uniform_(param, -bound, bound)

    def _check_input(self, input: Tensor, ranks: tuple[int, ...]) -> None:
        if not isinstance(input, Tensor):
            raise DTypeError(f"{type(self).__name__} needs a Tensor, not {type(input).__name__}.")
        if input.ndim not in ranks or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__} needs an input of {' or '.join(map(str, ranks))} "
                f"dimensions, the last of size {self.input_size}, not {shape_of(input)}."
            )

    def _initial(self, hx: Any, input: Tensor, leading: tuple[int, ...]) -> States:
        """The checked states in a caller's `hx`, or zeros."""
        name, count = type(self).__name__, 2 if self.mode == "LSTM" else 1
        widths = self.proj_size or self.hidden_size, self.hidden_size
        shapes = [(*leading, width) for width in widths[:count]]
        if hx is None:
            return list(map(input.new_zeros, shapes))
        states = list(hx) if count == 2 and isinstance(hx, (tuple, list)) else [hx]
        if len(states) != count or not all(isinstance(state, Tensor) for state in states):
            form = "a pair of tensors, (hidden, cell)" if count == 2 else "one tensor"
            raise DTypeError(f"{name}: the state must be {form}.")
        for state, shape in zip(states, shapes, strict=True):
            if state.shape != shape:
                raise ShapeError(f"{name} needs a state of shape {shape}, not {shape_of(state)}.")
        return states

    def _as_result(self, states: States) -> Any:
        return tuple(states) if self.mode == "LSTM" else states[0]

    def _project(self, x: Tensor, suffix: str) -> Tensor:
        """The input's part in the gates, with as much of the biases as can be added early."""
        weight, _, bias, hidden_bias = self._weights(suffix)
        return linear(x, weight, bias if bias is None or self.mode == "GRU" else bias + hidden_bias)

    def _scan(self, projected: Tensor, states: States, suffix: str) -> tuple[Tensor, States]:
        """Every step's output, and the final states."""
        _, weight, _, bias = self._weights(suffix)
        others: list[Tensor] = []
        if self.mode == "LSTM":
            hidden, cell = states
            output, *others = ops.lstm(projected, hidden, cell, weight, self._projection(suffix))
        elif self.mode == "GRU":
            output = ops.gru(projected, states[0], weight, bias)
        else:
            output = ops.rnn(projected, states[0], weight, self.mode == "RNN_RELU")
        return output, [output[-1], *others]

    def _describe(self, **defaults: object) -> str:
        options = non_default(self, **defaults)
        return ", ".join([str(self.input_size), str(self.hidden_size), *options])


class _Cell(Recurrent):
    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        bias: bool,
        device: DeviceLike,
        dtype: DTypeLike,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_weights("", self.input_size, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state, `(B, hidden_size)`, from `(B, input_size)`; `B` may be left out."""
        self._check_input(input, (1, 2))
        states = self._initial(hx, input, shape_of(input)[:-1])
        if self.mode in _ACTIVATIONS:
            weight, hidden_weight, bias, hidden_bias = self._weights("")
            sums = linear(input, weight, bias) + linear(states[0], hidden_weight, hidden_bias)
            return _ACTIVATIONS[self.mode](sums)
        if input.ndim == 2:
            return self._as_result(self._scan(self._project(input[None], ""), states, "")[1])
        states = self._scan(self._project(input[None, None], ""), [s[None] for s in states], "")[1]
        return self._as_result([state[0] for state in states])

    def extra_repr(self) -> str:
        relu = ", nonlinearity=relu" if self.mode == "RNN_RELU" else ""
        return self._describe(bias=True) + relu


class RNNCell(_Cell):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(mode_of(nonlinearity), input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity


class GRUCell(_Cell):
    """One step of a `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)


class LSTMCell(_Cell):
    """One step of an `LSTM`. Its state is a pair, `(hidden, cell)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)
