"""`Distribution`: the shapes, checks and defaults that all distributions share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from nove.autograd.modes import no_grad
from nove.autograd.primitive import Primitive, no_results
from nove.autograd.tensor import Size, Tensor, shape_of
from nove.backend.arguments import flag
from nove.backend.devices import to_host
from nove.backend.dtypes import Array, upcast_array
from nove.distributions.constraints import Constraint, is_dependent
from nove.distributions.parameters import broadcast_all, lazy_property
from nove.errors import ArgumentError, ShapeError

Shape: TypeAlias = Sequence[int]
Constraints: TypeAlias = Mapping[str, Constraint]


def _refuse_invalid(valid: Array, value: Array, event_dim: int, what: str, rule: str) -> None:
    if not valid.all():
        event = value.shape[value.ndim - event_dim :]
        values = np.broadcast_to(upcast_array(to_host(value)), valid.shape + event)
        wrong = values[~to_host(valid)]
        found = f"{len(wrong)} of {valid.size} are not, such as " if valid.size > 1 else "it is "
        raise ArgumentError(f"{what} must be {rule}, but {found}{wrong[0]}.")


_check_constraint = Primitive("check_constraint", _refuse_invalid, no_results)


def _check(constraint: Constraint, value: Tensor, what: str) -> None:
    valid = constraint.check(value)
    _check_constraint(valid, value, constraint.event_dim, what, repr(constraint))


class Distribution:
    """A batch of distributions, of shape `batch_shape`, over tensors of shape `event_shape`.

    Unless `validate_args` is False, a parameter outside `arg_constraints` or a value outside
    `support` raises a `ValueError`. A subclass sets its parameters, calls `__init__`, and defines
    the methods that it can. A policy gradient's loss, for example, is

        policy = Categorical(logits=model(state))
        loss = -policy.log_prob(action := policy.sample()) * reward(action)
    """

    has_rsample = False
    has_enumerate_support = False
    _validate_args = True

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = flag("validate_args", validate_args)
        kind = type(self)
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            derived = name not in vars(self) and isinstance(getattr(kind, name), lazy_property)
            if not derived and not is_dependent(constraint):
                self._check_parameter(name, constraint)
        super().__init__()

    def _check_parameter(self, name: str, constraint: Constraint) -> None:
        if self._validate_args:
            value = getattr(self, name)
            tensor = value if isinstance(value, Tensor) else broadcast_all(value)[0]
            _check(constraint, tensor, f"{type(self).__name__}: {name}")

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Say whether distributions check their parameters and values, unless told otherwise."""
        Distribution._validate_args = flag("validate_args", value)

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters differ."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one of the batch."""
        return self._event_shape

    @property
    def arg_constraints(self) -> Constraints:
        """The values that each parameter may take."""
        return {}

    @property
    def support(self) -> Constraint:
        """The values that a draw may take."""
        raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """`sample`, with gradients for the parameters, if `has_rsample`."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or the probability, of each event in `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile: the inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The entropy of each of the batch, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All possible events along dimension 0. The batch's dimensions are 1 unless `expand`."""
        events = self._events()
        events = events.reshape(len(events), *[1] * len(self.batch_shape), *self.event_shape)
        return events.expand(self._extended_shape([len(events)])) if expand else events

    def _events(self) -> Tensor:
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Shape, _instance: Self | None = None) -> Self:
        """The same distributions, broadcast to a larger `batch_shape` without copying."""
        own = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("nove."))
        new, rank = self._get_checked_instance(own, _instance), len(self.batch_shape)
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand((*batch_shape, *value.batch_shape[rank:]))
            elif name in self.arg_constraints:
                value = value.expand((*batch_shape, *value.shape[rank:]))
            vars(new).setdefault(name, value)
        new._batch_shape = Size(batch_shape)
        return new

    def _get_checked_instance(self, cls: type[Self], _instance: Self | None = None) -> Self:
        """The blank object that the `expand` of the class `cls` fills in."""
        if _instance is None and type(self).__init__ is not cls.__init__:
            raise self._lacks("expand, which a subclass with an __init__ of its own must define")
        return _instance or object.__new__(type(self))

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _validate_sample(self, value: Tensor) -> None:
        name, event = type(self).__name__, self._event_shape
        if not isinstance(value, Tensor):
            raise ArgumentError(f"{name}: a value must be a Tensor, not {type(value).__name__}.")
        shape, own = shape_of(value), (*self._batch_shape, *event)
        if shape != own and (
            shape[len(shape) - len(event) :] != event
            or any(1 != m != n != 1 for m, n in zip(shape[::-1], own[::-1], strict=False))
        ):
            raise ShapeError(
                f"{name}: a value of shape {shape} does not fit batch_shape "
                f"{tuple(self._batch_shape)} and event_shape {tuple(event)}."
            )
        try:
            support = self.support
        except NotImplementedError:
            return
        _check(support, value, f"{name}: a value")

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}.")

    def __repr__(self) -> str:
        def shown(x: Any) -> str:
            return (
                f"{x.shape if x.numel() != 1 else x.item()}" if isinstance(x, Tensor) else repr(x)
            )

        own = vars(self)
        parts = [f"{name}: {shown(own[name])}" for name in self.arg_constraints if name in own]
        parts = parts or [repr(each) for each in own.values() if isinstance(each, Distribution)]
        return f"{type(self).__name__}({', '.join(parts)})"
