"""The signs that training has diverged, is going nowhere, or was given the wrong thing."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import numpy as np

from nove.autograd.tensor import Tensor
from nove.data import Dataset, IterableDataset
from nove.errors import ArgumentError, DTypeError, NonFiniteError
from nove.nn import Module
from nove.optim.optimizer import parameters_of, with_wrapped
from nove.optim.scaler import GradScaler
from nove.train.trainer.components import Components

_ADVICE = "Make the optimizer after freezing layers, replacing them, or attaching an adapter."


def check_loader(name: str, loader: object) -> None:
    """Refuse what gives no batches, and warn of what more likely gives samples."""
    kind = type(loader).__name__
    if not (isinstance(loader, Iterable) or hasattr(loader, "__getitem__")):
        advice = f" For a number of epochs, write epochs={loader}." if kind == "int" else ""
        raise DTypeError(f"{name} must give batches, as a DataLoader does, not be {kind}.{advice}")
    if isinstance(loader, Tensor | np.ndarray):
        warnings.warn(
            f"{name} is one {kind}, so each of its rows is taken for a batch. Give [x] for one "
            "batch, or x.split(size) for several.",
            stacklevel=3,
        )
    elif isinstance(loader, Dataset) and not isinstance(loader, IterableDataset):
        warnings.warn(
            f"{name} is a {kind}, so each of its samples is taken for a batch. Give "
            "DataLoader(dataset, batch_size), with None for the size if they are batches.",
            stacklevel=3,
        )


def nothing_to_train(when: str) -> ArgumentError:
    """The error for steps that cannot change the model."""
    return ArgumentError(f"No parameter of the optimizer got a gradient {when}. {_ADVICE}")


def _parameters(components: Components) -> tuple[set[Tensor], dict[Tensor, str]]:
    """The optimizer's parameters, and the modules' with their names."""
    owned: dict[Tensor, str] = {
        param: f"{key}.{name}"
        for key, module in components.modules().items()
        for name, param in module.named_parameters()
    }
    return set(parameters_of(components.optimizer)), owned


def refuse_futile_optimizer(components: Components) -> None:
    """For a step with no gradient: raise unless another batch might give one."""
    held, owned = _parameters(components)
    if not any(param.requires_grad and param in owned for param in held):
        raise nothing_to_train("and none can, as each is frozen or no part of the model")


def warn_of_stale_objects(components: Components) -> None:
    """After a step: warn if the optimizer or the schedule was made for what has been replaced."""
    held, owned = _parameters(components)
    missed = [name for param, name in owned.items() if param.grad is not None and param not in held]
    if missed and any(not param.requires_grad for param in held):
        warnings.warn(
            f"The optimizer holds frozen parameters, and lacks {len(missed)} that get gradients, "
            f"such as {missed[0]}. Those will not train. {_ADVICE}",
            stacklevel=8,
        )
    scheduled = getattr(components.scheduler, "optimizer", components.optimizer).param_groups[0]
    stepped = (group for each in with_wrapped(components.optimizer) for group in each.param_groups)
    if not any(group is scheduled for group in stepped):
        warnings.warn(
            "The schedule was made for another optimizer than the Trainer's, whose rate it will "
            "not change. Set trainer.scheduler to a new one, or to None.",
            stacklevel=8,
        )


def report_all_skipped(steps: int, scaler: GradScaler) -> None:
    """For a `fit` whose every step the scaler skipped. A short one may only have begun too high."""
    scale = scaler.get_scale()
    message = f"The GradScaler skipped all {steps} steps of this fit, and its scale is {scale:.3g}."
    if scale < 1:
        raise NonFiniteError(f"{message} The gradients are not finite even unscaled.")
    warnings.warn(f"{message} Give it a lower init_scale, or train for longer.", stacklevel=5)


def refuse_diverged(model: Module) -> None:
    """A finite loss can have a gradient that is not, and the next loss would show it too late."""
    for name, tensor in model.store.state_dict().items():
        # A buffer may be a mask, whose infinities are meant.
        if (tensor.is_floating_point() or tensor.is_complex()) and not (
            tensor.isfinite().all() if tensor.requires_grad else not tensor.isnan().any()
        ):
            raise NonFiniteError(f"{name} is no longer finite.")
