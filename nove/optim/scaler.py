"""`GradScaler`: loss scaling, which keeps float16 gradients from underflowing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor
from nove.backend.dtypes import float16
from nove.errors import ArgumentError, AutogradError, DTypeError, MismatchError, NonFiniteError
from nove.ops.join import stack
from nove.optim.optimizer import Optimizer, parameters_of

_MOST_SKIPS = 32


class GradScaler:
    """Multiplies the loss by a factor that grows until a gradient overflows.

    A step is `scale(loss).backward()`, `step(optimizer)` and `update()`. One with an infinite or
    NaN gradient is skipped, and the factor is reduced. `enabled=False` turns it all off. After 32
    skips in a row, with the factor below 1, `update` raises `NonFiniteError`.
    """

    _skips = 0  # in a row

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not (init_scale > 0 and growth_factor > 1 and 0 < backoff_factor < 1):
            raise ArgumentError(
                "GradScaler needs init_scale > 0, growth_factor > 1 and 0 < backoff_factor < 1."
            )
        self._enabled = enabled
        self._state: dict[str, Any] = {
            "scale": float(init_scale),
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        self._finite: dict[Optimizer, bool] = {}
        self._stepped: set[Optimizer] = set()

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The current factor."""
        return self._state["scale"] if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        """A loss, or each of a list or tuple of them, times the factor."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self.get_scale()
        return type(outputs)(map(self.scale, outputs))

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the factor now, for instance to clip them."""
        if not self._enabled:
            return
        if optimizer in self._finite:
            raise AutogradError("These gradients have already been unscaled; call update() first.")
        params = dict.fromkeys(parameters_of(optimizer))
        grads = [param.grad for param in params if param.grad is not None]
        if any(grad.dtype is float16 for grad in grads):
            raise DTypeError(
                "GradScaler cannot unscale float16 gradients; keep weights in float32."
            )
        checks = [
            grad.div_(self.get_scale()).isfinite().all().to(grads[0].device) for grad in grads
        ]
        self._finite[optimizer] = not checks or bool(stack(checks).all())

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale, if that has not been done, and step if every gradient is finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if args or "closure" in kwargs:
            raise ArgumentError("GradScaler.step does not take a closure.")
        if optimizer in self._stepped:
            raise AutogradError("This optimizer has already stepped; call update() first.")
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(optimizer)
        return optimizer.step(**kwargs) if self._finite[optimizer] else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the factor for the next step, or set it to `new_scale`."""
        if not self._enabled:
            return
        state = self._state
        self._skips = self._skips + 1 if overflowed(self) else 0
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not self._finite:
            raise AutogradError("GradScaler.update needs a step() or an unscale_() before it.")
        elif overflowed(self):
            state["scale"] *= state["backoff_factor"]
            state["_growth_tracker"] = 0
        else:
            state["_growth_tracker"] = (state["_growth_tracker"] + 1) % state["growth_interval"]
            grown = state["scale"] * state["growth_factor"]
            if state["_growth_tracker"] == 0 and grown < 2.0**128:  # float32's range
                state["scale"] = grown
        self._finite, self._stepped = {}, set()
        if self._skips >= _MOST_SKIPS and state["scale"] < 1:
            raise NonFiniteError(
                f"The GradScaler has skipped {self._skips} steps in a row, and its scale is down "
                f"to {state['scale']:.3g}: the gradients are not finite at any scale."
            )

    def state_dict(self) -> dict[str, Any]:
        """The factor, the options and the steps since it last changed; empty if disabled."""
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned."""
        if not self._enabled:
            return
        if missing := [key for key in self._state if key not in state_dict]:
            raise MismatchError(
                f"This is not an enabled GradScaler's state: no {missing[0]}.", missing
            )
        self._state = {key: state_dict[key] for key in self._state}
        self._finite, self._stepped, self._skips = {}, set(), 0


def overflowed(scaler: GradScaler) -> bool:
    """Whether a gradient since the scaler's last `update` was not finite."""
    return not all(scaler._finite.values())
