"""Whole steps of tiny, policy and physics under `jax.jit`, the peer where overhead is all."""

import itertools
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file

from benchmarks.further_workloads import ALL

Params = dict[str, Any]


def _mlp(params: Params, prefix: str, x: Any, activation: Any) -> Any:
    """The layers of a Sequential are numbered 0, 2, 4 and so on."""
    count = sum(name.startswith(prefix) for name in params) // 2
    for index in range(count):
        x = x @ params[f"{prefix}{2 * index}.weight"] + params[f"{prefix}{2 * index}.bias"]
        x = activation(x) if index < count - 1 else x
    return x


def _picked(log_probs: Any, labels: Any) -> Any:
    return jnp.take_along_axis(log_probs, labels[:, None], 1)[:, 0]


def tiny(params: Params, inputs: Any, labels: Any) -> Any:
    """The cross-entropy of an MLP."""
    return -_picked(jax.nn.log_softmax(_mlp(params, "", inputs, jax.nn.relu)), labels).mean()


def policy(params: Params, states: Any, actions: Any, old: Any, gain: Any, returns: Any) -> Any:
    """PPO's clipped objective."""
    log_probs = jax.nn.log_softmax(_mlp(params, "actor.", states, jnp.tanh))
    ratio = jnp.exp(_picked(log_probs, actions) - old)
    gain = (gain - gain.mean()) / (gain.std(ddof=1) + 1e-8)
    policy_loss = -jnp.minimum(ratio * gain, jnp.clip(ratio, 0.8, 1.2) * gain).mean()
    value_loss = ((_mlp(params, "critic.", states, jnp.tanh)[:, 0] - returns) ** 2).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()
    return policy_loss + 0.5 * value_loss - 0.01 * entropy


def physics(params: Params, points: Any, boundary: Any, values: Any) -> Any:
    """The residual of Burgers' equation, with reverse-mode derivatives as in the other versions."""
    net = partial(_mlp, params, "net.", activation=jnp.tanh)
    slopes = jax.grad(lambda at: net(at).sum())
    u_x, u_t = slopes(points).T
    u_xx = jax.grad(lambda at: slopes(at)[:, 0].sum())(points)[:, 0]
    residual = u_t + net(points)[:, 0] * u_x - 0.01 / math.pi * u_xx
    return (residual**2).mean() + ((net(boundary) - values) ** 2).mean()


def _adamw(loss_of: Any, state: tuple[Any, ...], *batch: Any) -> tuple[Any, Any]:
    """One update, with PyTorch's default options."""
    params, mean, square, count = state
    loss, grads = jax.value_and_grad(loss_of)(params, *batch)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, grads)

    def updated(param: Any, m: Any, v: Any) -> Any:
        change = m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
        return param - 1e-3 * (change + 0.01 * param)

    return (jax.tree.map(updated, params, mean, square), mean, square, count + 1), loss


LOSSES = {"tiny": tiny, "policy": policy, "physics": physics}


class JaxStepper:
    """As `runner.Stepper`. Each step gives its state's memory to the next."""

    def __init__(self, name: str, weights: str) -> None:
        params = {key: jnp.array(x.T) for key, x in load_file(weights).items()}
        moments = [jax.tree.map(jnp.zeros_like, params) for _ in range(2)]
        self._state = params, *moments, jnp.float32(1)
        self._step = jax.jit(partial(_adamw, LOSSES[name]), donate_argnums=0)
        self._feed = itertools.cycle(ALL[name].batches(self, 4))

    @staticmethod
    def tensor(values: np.ndarray, dtype: None = None) -> Any:
        """What `Workload.batches` needs of a library."""
        return jnp.array(values)

    def __call__(self) -> Any:
        self._state, loss = self._step(self._state, *next(self._feed))
        return loss

    def first_losses(self) -> list[float]:
        """The losses of three steps."""
        return [float(self()) for _ in range(3)]
