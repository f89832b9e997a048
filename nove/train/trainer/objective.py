"""What a Trainer makes of a batch: the model's call, the loss, and the metrics' sums."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.autocast import autocast
from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, array_of, map_tensors, stamp_of
from nove.backend import devices, dtypes
from nove.backend.arguments import is_real
from nove.backend.trees import map_leaves
from nove.compiler import compile
from nove.distributed.parallel import DistributedDataParallel, rank_stream
from nove.distributed.ranks import Ranks
from nove.errors import ArgumentError, DTypeError
from nove.nn import BCELoss, BCEWithLogitsLoss, Module
from nove.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits
from nove.train.metrics import Classification, Metric
from nove.train.trainer.batches import count_of, loss_option, target_key, target_of
from nove.train.trainer.log import PLACE
from nove.train.trainer.tally import LOGGED, Measurement, Sums, Tally, add_sums, as_array, means_in

Loss: TypeAlias = Callable[[Any, Any], Tensor]
Step: TypeAlias = Callable[[Any, Any], Tensor | tuple[Tensor, Any] | Mapping[str, Any]]

_TAKEN = frozenset([*PLACE, "loss", "lr", "skipped"])
_NOT_LOGGED = frozenset(["loss", "count", "output", "target"])


class Objective:
    """A model with its `loss` or `step` and its metrics."""

    compiles = False
    _compiled: tuple[Module, Module] | None = None
    device = devices.CPU
    """Where batches go, as of the last `follow_model`."""
    _host_weights: tuple[Any, Any] = None, None

    def __init__(
        self,
        model: Module,
        loss: Loss | None,
        step: Step | None,
        metrics: Iterable[Metric],
        precision: dtypes.dtype | None,
    ) -> None:
        self.model, self.loss, self.step, self.precision = model, loss, step, precision
        self.metrics = list(metrics)
        if (loss is None) == (step is None) or not callable(step if loss is None else loss):
            raise ArgumentError("A Trainer needs one function: loss(output, target), or step=.")
        if isinstance(loss, type) and issubclass(loss, Module):
            raise DTypeError(f"The loss is a class. Give an instance: {loss.__name__}().")
        if loss_option(loss, "reduction", "mean") not in ("mean", "batchmean"):
            raise ArgumentError('The Trainer weights mean losses, so use reduction="mean".')
        if not isinstance(precision, dtypes.dtype | None):
            raise ArgumentError(f"autocast is a dtype, such as nove.bfloat16, not {precision!r}.")
        self._check_metrics()
        ignored = loss_option(loss, "ignore_index", -100)
        for metric in self.metrics:
            if isinstance(metric, Classification):
                metric._follow_loss(ignored, _takes_probabilities(loss))

    def _check_metrics(self) -> None:
        taken = set(_TAKEN)
        for metric in self.metrics:
            if not isinstance(metric, Metric):
                raise DTypeError(
                    f"A metric must be an instance, such as nove.train.Accuracy(), not {metric!r}."
                )
            if metric.name in taken:
                raise ArgumentError(f"The name {metric.name!r} is taken; set the metric's .name.")
            taken.add(metric.name)

    def _called(self) -> Module:
        """The model, compiled if that is asked for. A callback may have replaced it."""
        if not self.compiles:
            return self.model
        if self._compiled is None or self._compiled[0] is not self.model:
            self._compiled = self.model, compile(self.model)
        return self._compiled[1]

    def follow_model(self) -> None:
        """Look up where the model is, at the start of a pass or after a hook."""
        self.device = next((param.device for param in self.model.parameters()), devices.CPU)

    def _moved(self, part: Any) -> Any:
        """A copy to a GPU runs beside the work that is queued there, such as the last step."""
        if isinstance(part, Tensor):
            return part if part.device is self.device else part.to(self.device, non_blocking=True)
        if type(part) in (tuple, list):  # the usual batch, for which the tree map is slow
            return type(part)(map(self._moved, part))
        return map_tensors(self._moved, part)

    def _call(self, function: Callable[[Any], Any], batch: Any) -> Any:
        batch = self._moved(batch)
        if self.precision is None:
            return function(batch)
        with autocast(self.device.type, self.precision):
            return function(batch)

    def measure(self, batch: Any) -> tuple[Tensor, Measurement]:
        """A batch's mean loss with its graph, and the batch's numbers."""
        result, target = self._call(self._forward, batch)
        loss = result["loss"]
        if not isinstance(loss, Tensor) or array_of(loss).size != 1:
            what = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise DTypeError(f"The loss must be a tensor of one value, not {what}.")
        count = result.get("count")
        if count is None:
            counted = result.get("target", target)
            # The batch as it came is on the host, where counting waits for no device.
            counted = target_of(batch) if counted is target else counted
            count = count_of(counted, self.loss, self._class_weights())
        elif not (is_real(count) or (getattr(count, "shape", None) in ((), (1,)))):
            raise DTypeError(
                "A step's count, the second of a pair, is how many samples or tokens its loss is a "
                'mean of. To have an output scored, return {"loss": loss, "output": output}.'
            )
        count = float(count)
        if not 0 <= count < math.inf:
            raise ArgumentError(f"A batch's count must be 0 or more, not {count}.")
        at_once = self.device is devices.CPU
        means = {"loss": float(array_of(loss).item()) if at_once else loss.detach()}
        for name in result:
            if name not in _NOT_LOGGED:
                means[LOGGED + name] = self._logged(name, result[name], at_once)
        scores = self._score(result, target, at_once) if self.metrics else {}
        return loss, Measurement(count, means, scores)

    def _class_weights(self) -> Any:
        """The loss's weight for each class, if it has them, copied to the host when they change."""
        weight = loss_option(self.loss, "weight", None)
        if not isinstance(weight, Tensor) or weight.ndim != 1:
            return None
        if self._host_weights[0] != (stamp := stamp_of(weight)):
            self._host_weights = stamp, weight.detach().cpu().double().numpy().copy()
        return self._host_weights[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_host_weights"}

    def _logged(self, name: str, value: Any, at_once: bool) -> Any:
        if name in _TAKEN or any(metric.name == name for metric in self.metrics):
            raise ArgumentError(f"step gave a number called {name!r}, and that name is taken.")
        if isinstance(value, Tensor) and value.numel() == 1:
            # It may be a parameter, and be read after the update.
            return value.item() if at_once else value.detach().clone()
        if not is_real(value):
            raise DTypeError(
                f"step gave {name!r}, which is not one number and so cannot be logged. What "
                'metrics score is called "output" and "target".'
            )
        return float(value)

    def _score(self, result: Mapping[str, Any], target: Any, at_once: bool) -> dict[str, Any]:
        scoring = [metric for metric in self.metrics if not metric._of_loss]
        if not scoring:
            return {}
        target = result.get("target", target)
        if "output" not in result or target is None:
            raise ArgumentError(
                f"The metric {scoring[0].name!r} needs an output and a target. Have step return "
                '{"loss": loss, "output": output, "target": target}.'
            )
        with no_grad():
            sums = {each.name: each._unread_sums(result["output"], target) for each in scoring}
        if at_once:
            return {name: as_array(own) for name, own in sums.items()}
        return map_leaves(_copy, sums)

    def measure_all(self, loader: Iterable[Any]) -> Sums:
        """The sums over `loader` on all ranks. One that each rank reads whole counts once."""
        ranks, tally = Ranks(), Tally({}, late=True)
        with ranks.unpadded(loader):
            for batch in loader:
                tally.add(self.measure(batch)[1])
        tally.settle()
        parts = ranks.gather("the end of an evaluation", tally.sums)
        if not ranks.is_split(loader) and all(_alike(part, parts[0]) for part in parts):
            return parts[0]
        sums: Sums = {}
        add_sums(sums, parts)
        return sums

    def _forward(self, batch: Any) -> tuple[Mapping[str, Any], Any]:
        """What `step` gives, as a mapping, and the batch's target."""
        target = target_of(batch)
        if self.step is not None:
            with rank_stream(self.model):  # `step` may call the model's parts directly
                result = self.step(self._called(), batch)
            Ranks().watch(self.model)
            return _as_mapping(result), target
        if target is None:
            has = f" of {', '.join(map(str, batch))}" if isinstance(batch, Mapping) else ""
            raise DTypeError(
                'With a loss, a batch is (input, target) or a mapping with "labels" or "label", '
                f"not this {type(batch).__name__}{has}. For other batches, give the Trainer step=."
            )
        assert self.loss is not None
        output = self._output(batch)
        return {"loss": self.loss(output, target), "output": output}, target

    def predict(self, batch: Any) -> Any:
        """The model's output, on the CPU. Labels go only to a model that asks for them."""
        whole = isinstance(batch, Mapping) and self._takes(target_key(batch))
        output = self._call(lambda moved: self._output(moved, whole), batch)
        return map_tensors(Tensor.cpu, output)

    def _takes(self, key: str | None) -> bool:
        model = self.model.module if isinstance(self.model, DistributedDataParallel) else self.model
        parameters = inspect.signature(model.forward).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return key in parameters or (takes_any and self.step is not None)

    def _output(self, batch: Any, with_target: bool = False) -> Any:
        model = self._called()
        if isinstance(batch, (tuple, list)):
            return model(*(batch[:-1] or batch))
        if not isinstance(batch, Mapping):
            return model(batch)
        left_out = None if with_target else target_key(batch)
        return model(**{key: value for key, value in batch.items() if key != left_out})

    def values(self, sums: Sums) -> dict[str, Any]:
        """The mean loss, what `step` logged, and each metric, over all that was added to `sums`."""
        values: dict[str, Any] = {"loss": math.nan, **means_in(sums)}
        for metric in self.metrics:  # one that the script added after these batches has no sums
            own = sums.get("loss" if metric._of_loss else metric.name)
            value = math.nan if own is None else metric.value(own)
            values[metric.name] = np.asarray(value).tolist()
        return values


def _copy(leaf: Any) -> Any:
    return leaf.detach().clone() if isinstance(leaf, Tensor) else copy.copy(leaf)


def _as_mapping(result: Any) -> Mapping[str, Any]:
    if isinstance(result, Tensor):
        return {"loss": result}
    if isinstance(result, Mapping) and "loss" in result:
        return result
    if isinstance(result, tuple | list) and len(result) == 2:
        return {"loss": result[0], "count": result[1]}
    raise DTypeError(
        'step must return the mean loss, that and the count it is a mean of, or a dict with "loss".'
    )


def _alike(ours: Sums, theirs: Sums) -> bool:
    return ours.keys() == theirs.keys() and all(
        np.allclose(ours[name], theirs[name], rtol=1e-6, atol=0, equal_nan=True) for name in ours
    )


def _takes_probabilities(loss: object) -> bool | None:
    """Whether a single column of outputs is a probability or a logit, if the loss tells."""
    function = getattr(loss, "func", loss)
    if isinstance(loss, BCELoss) or function is binary_cross_entropy:
        return True
    if isinstance(loss, BCEWithLogitsLoss) or function is binary_cross_entropy_with_logits:
        return False
    return None
