"""Recurrent layers that run over whole sequences."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, shape_of
from nove.backend.arguments import real_number, scalar
from nove.backend.devices import DeviceLike
from nove.errors import ArgumentError, ShapeError
from nove.nn.functional import dropout
from nove.nn.modules.cells import Recurrent, States, mode_of
from nove.nn.modules.options import size, switch
from nove.nn.modules.weights import DTypeLike
from nove.nn.utils.rnn import PackedSequence, layout, restoring_order
from nove.ops.creation import tensor
from nove.ops.join import cat, stack


class RNNBase(Recurrent):
    """What RNN, GRU and LSTM share.

    The input is `(T, B, input_size)`, `(B, T, input_size)` with `batch_first`, `(T, input_size)`
    or a `PackedSequence`. The output has its form, with `directions * hidden_size` features. A
    state is `(num_layers * directions, B, hidden_size)`, without `B` if the input has none, and
    starts as zeros by default. `dropout` applies between layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        proj_size = size("proj_size", proj_size)
        if proj_size and (mode != "LSTM" or proj_size >= self.hidden_size):
            raise ArgumentError(
                f"proj_size is for an LSTM, and below its hidden_size: {proj_size}."
            )
        num_layers = size("num_layers", num_layers, 1)
        dropout = real_number("dropout", scalar(dropout), 0, 1)
        if dropout and num_layers == 1:
            warnings.warn("dropout applies between layers, and num_layers is 1.", stacklevel=3)
        self.num_layers, self.dropout, self.proj_size = num_layers, dropout, proj_size
        self.batch_first = switch("batch_first", batch_first)
        self.bidirectional = switch("bidirectional", bidirectional)
        for layer in range(num_layers):
            below = (proj_size or self.hidden_size) * len(self._suffixes(layer))
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, below if layer else self.input_size, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each direction of each layer."""
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        sets = ([*self._weights(suffix), self._projection(suffix)] for suffix in suffixes)
        return [[weight for weight in each if weight is not None] for each in sets]

    def flatten_parameters(self) -> None:
        """Nothing: this is a hint about memory that changes no result."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at every step, and every layer's final state."""
        count = self.num_layers * len(self._suffixes(0))
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx, count)
        self._check_input(input, (2, 3))
        batched = input.ndim == 3
        x = input[:, None] if not batched else input.transpose(0, 1) if self.batch_first else input
        if len(x) == 0:
            raise ShapeError(f"{type(self).__name__}: input {shape_of(input)} has no steps.")
        states = self._initial(hx, x, (count, x.shape[1]) if batched else (count,))
        if not batched:
            states = [state[:, None] for state in states]
        x, states = self._layers(x.contiguous(), states, None)
        if not batched:
            return x[:, 0], self._as_result([state[:, 0] for state in states])
        return x.transpose(0, 1) if self.batch_first else x, self._as_result(states)

    def _forward_packed(self, packed: PackedSequence, hx: Any, count: int) -> tuple[Any, Any]:
        self._check_input(packed.data, (2,))
        packing = _Packing(packed)
        states = self._initial(hx, packed.data, (count, packing.runs[0][1]))
        if hx is not None and packed.sorted_indices is not None:
            states = [state.index_select(1, packed.sorted_indices) for state in states]
        data, states = self._layers(packed.data, states, packing)
        if (order := restoring_order(packed)) is not None:
            states = [state.index_select(1, order) for state in states]
        return packed._replace(data=data), self._as_result(states)

    def _layers(self, x: Tensor, states: States, packing: _Packing | None) -> tuple[Tensor, States]:
        def backwards(x: Tensor) -> Tensor:
            return x.flip(0) if packing is None else x.index_select(0, packing.reversal)

        starts = zip(*(state.unbind() for state in states), strict=True)
        ends = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = dropout(x, self.dropout, self.training)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                projected = self._project(backwards(x) if reverse else x, suffix)
                if packing is None:
                    output, end = self._scan(projected, next(starts), suffix)
                else:
                    output, end = self._scan_packed(projected, next(starts), suffix, packing)
                outputs.append(backwards(output) if reverse else output)
                ends.append(end)
            x = cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, [stack(parts) for parts in zip(*ends, strict=True)]

    def _scan_packed(
        self, projected: Tensor, states: States, suffix: str, packing: _Packing
    ) -> tuple[Tensor, States]:
        """Scan each run of steps with one batch size, leaving behind the sequences that end."""
        pieces = projected.split([steps * size for steps, size in packing.runs])
        outputs: list[Tensor] = []
        ended: list[Sequence[Tensor]] = []
        for piece, (steps, batch) in zip(pieces, packing.runs, strict=True):
            ended.append([state[batch:] for state in states])
            going = [state[:batch] for state in states]
            output, states = self._scan(piece.unflatten(0, (steps, batch)), going, suffix)
            outputs.append(output.flatten(0, 1))
        return cat(outputs), [cat(parts) for parts in zip(states, *ended[::-1], strict=True)]

    def extra_repr(self) -> str:
        defaults = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0}
        return self._describe(proj_size=0, **defaults, bidirectional=False)


class _Packing:
    """Where the steps of packed sequences are.

    `runs` has the length and the batch size of each stretch of steps with one batch size.
    `reversal` orders the rows so that each sequence runs backwards.
    """

    def __init__(self, packed: PackedSequence) -> None:
        steps, numbers, lengths = layout(packed)
        sizes = packed.batch_sizes.tolist()
        self.runs = [(len(list(run)), size) for size, run in itertools.groupby(sizes)]
        starts = np.cumsum([0, *sizes])
        rows = starts[lengths[numbers] - 1 - steps] + numbers
        self.reversal = tensor(rows, device=packed.data.device)


class RNN(RNNBase):
    """An Elman network: `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`, or with "relu". See RNNBase."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        super().__init__(mode_of(nonlinearity), input_size, hidden_size, *options)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units, with weights in the order reset, update, new. See RNNBase."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        super().__init__("GRU", input_size, hidden_size, *options)


class LSTM(RNNBase):
    """Long short-term memory, with weights in the order input, forget, candidate, output.

    Its state is a pair, `(hidden, cell)`. With `proj_size`, the hidden state and the output are
    projected down to that many features. See RNNBase.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        super().__init__("LSTM", input_size, hidden_size, *options)
