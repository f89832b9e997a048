"""What a Trainer makes of a batch: the model's call, the loss, and the metrics' sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.autocast import autocast
from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, map_tensors
from nove.backend import devices, dtypes
from nove.compiler import compile
from nove.distributed.parallel import rank_stream
from nove.distributed.ranks import Ranks
from nove.errors import ArgumentError, DTypeError
from nove.nn import BCELoss, BCEWithLogitsLoss, Module
from nove.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits
from nove.train.metrics import Classification, Metric
from nove.train.trainer.log import PLACE

Loss: TypeAlias = Callable[[Any, Any], Tensor]
Step: TypeAlias = Callable[[Any, Any], tuple[Tensor, Any]]
Sums: TypeAlias = dict[str, Any]
"""By metric, float64 arrays that add up over batches. Those of "loss" are its total and count."""


class Objective:
    """A model with its `loss` or `step` and its metrics."""

    compiles = False
    _compiled: tuple[Module, Module] | None = None

    def __init__(
        self,
        model: Module,
        loss: Loss | None,
        step: Step | None,
        metrics: Iterable[Metric],
        precision: dtypes.dtype | None,
    ) -> None:
        self.model, self.loss, self.step, self._precision = model, loss, step, precision
        self.metrics = list(metrics)
        if (loss is None) == (step is None) or not callable(step if loss is None else loss):
            raise ArgumentError("A Trainer needs one function: loss(output, target), or step=.")
        if _option(loss, "reduction", "mean") not in ("mean", "batchmean"):
            raise ArgumentError('The Trainer weights mean losses, so use reduction="mean".')
        if not isinstance(precision, dtypes.dtype | None):
            raise ArgumentError(f"autocast is a dtype, such as nove.bfloat16, not {precision!r}.")
        self._check_metrics()
        for metric in self.metrics:
            if isinstance(metric, Classification):
                metric._follow_loss(_option(loss, "ignore_index", -100), _takes_probabilities(loss))

    def _check_metrics(self) -> None:
        taken = {*PLACE, "loss", "lr"}
        for metric in self.metrics:
            if not isinstance(metric, Metric):
                raise DTypeError(f"A metric is such as nove.train.Accuracy(), not {metric!r}.")
            if metric.name in taken:
                raise ArgumentError(f"The name {metric.name!r} is taken; set the metric's .name.")
            taken.add(metric.name)
        if self.metrics and self.step is not None:
            raise ArgumentError("Metrics need an output and a target, which step= does not give.")

    def _called(self) -> Module:
        """The model, compiled if that is asked for. A callback may have replaced it."""
        if not self.compiles:
            return self.model
        if self._compiled is None or self._compiled[0] is not self.model:
            self._compiled = self.model, compile(self.model)
        return self._compiled[1]

    def _device(self) -> devices.device:
        return next((param.device for param in self.model.parameters()), devices.CPU)

    def _call(self, function: Callable[[Any], Any], batch: Any) -> Any:
        device = self._device()
        batch = map_tensors(lambda tensor: tensor.to(device), batch)
        if self._precision is None:
            return function(batch)
        with autocast(device.type, self._precision):
            return function(batch)

    def measure(self, batch: Any, sums: Sums) -> tuple[Tensor, float]:
        """A batch's mean loss and the count that it is a mean of. Adds the batch to `sums`."""
        loss, count, scored = self._call(self._forward, batch)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            what = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise DTypeError(f"The loss must be a tensor of one value, not {what}.")
        count = float(count)
        if not 0 <= count < math.inf:
            raise ArgumentError(f"A batch's count must be 0 or more, not {count}.")
        # The mean over nothing is NaN, and is no fault.
        batch_sums = {"loss": (loss.item() * count if count else 0, count)}
        with no_grad():
            batch_sums.update({metric.name: metric.sums(*scored) for metric in self.metrics})
        for name, own in batch_sums.items():
            on_host = map_tensors(Tensor.tolist, own)
            sums[name] = sums.get(name, 0) + np.asarray(on_host, np.float64)
        return loss, count

    def measure_all(self, loader: Iterable[Any]) -> Sums:
        """The sums over `loader` on all ranks. One that each rank reads whole counts once."""
        ranks = Ranks()
        own: Sums = {}
        with ranks.unpadded(loader):
            for batch in loader:
                self.measure(batch, own)
        parts = ranks.gather("the end of an evaluation", own)
        if not ranks.is_split(loader) and all(_alike(part, parts[0]) for part in parts):
            return parts[0]
        sums: Sums = {}
        add_sums(sums, parts)
        return sums

    def _forward(self, batch: Any) -> tuple[Any, Any, tuple[Any, ...]]:
        if self.step is not None:
            with rank_stream(self.model):  # `step` may call the model's parts directly
                result = self.step(self._called(), batch)
            Ranks().watch(self.model)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise DTypeError("step must return the mean loss and the count it is a mean of.")
            return result[0], result[1], ()
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise DTypeError(
                f"With a loss, a batch is (input, target), not this {type(batch).__name__}. For "
                "other batches, give the Trainer step=."
            )
        assert self.loss is not None
        output, target = self._output(batch), batch[-1]
        return self.loss(output, target), _count(self.loss, target), (output, target)

    def predict(self, batch: Any) -> Any:
        """The model's output, on the CPU."""
        return map_tensors(Tensor.cpu, self._call(self._output, batch))

    def _output(self, batch: Any) -> Any:
        model = self._called()
        if isinstance(batch, tuple | list):
            return model(*(batch[:-1] or batch))
        return model(**batch) if isinstance(batch, Mapping) else model(batch)

    def values(self, sums: Sums) -> dict[str, Any]:
        """The mean loss and each metric, over all that was added to `sums`."""
        total, count = sums["loss"]
        values = {"loss": float(total / count) if count else math.nan}
        for metric in self.metrics:  # one that the script added after these batches has no sums
            value = metric.value(sums[metric.name]) if metric.name in sums else math.nan
            values[metric.name] = np.asarray(value).tolist()
        return values


def add_sums(sums: Sums, parts: Iterable[Sums]) -> None:
    """Add each of `parts` to `sums`."""
    for part in parts:
        for name, own in part.items():
            sums[name] = sums.get(name, 0) + own


def _alike(ours: Sums, theirs: Sums) -> bool:
    return ours.keys() == theirs.keys() and all(
        np.allclose(ours[name], theirs[name], rtol=1e-6, atol=0, equal_nan=True) for name in ours
    )


def _option(loss: object, name: str, default: Any) -> Any:
    """An option of a loss Module, or of a `functools.partial` of a loss function."""
    return getattr(loss, "keywords", {}).get(name, getattr(loss, name, default))


def _takes_probabilities(loss: object) -> bool | None:
    """Whether a single column of outputs is a probability or a logit, if the loss tells."""
    function = getattr(loss, "func", loss)
    if isinstance(loss, BCELoss) or function is binary_cross_entropy:
        return True
    if isinstance(loss, BCEWithLogitsLoss) or function is binary_cross_entropy_with_logits:
        return False
    return None


def _count(loss: Loss, target: Any) -> float:
    """What a mean loss divides by: the target's elements, or its labels that count."""
    if isinstance(target, Mapping | tuple | list):
        parts = list(target.values() if isinstance(target, Mapping) else target)
        return len(parts[0]) if parts and isinstance(parts[0], Tensor) else len(parts)
    if not isinstance(target, Tensor):
        raise DTypeError(f"A target is a tensor, not {type(target).__name__}. Or use step=.")
    if _option(loss, "reduction", "mean") == "batchmean":
        return len(target)
    if target.is_floating_point():
        return target.numel()
    labels = target.cpu().numpy()
    labels = labels[labels != _option(loss, "ignore_index", -100)]
    weight = _option(loss, "weight", None)
    if isinstance(weight, Tensor) and weight.ndim == 1:
        return float(weight.detach().cpu().double().numpy()[labels].sum())
    return labels.size
