"""Building a module without initialising it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from nove.backend.devices import META, get_default_device
from nove.errors import DTypeError
from nove.nn.module import Module

M = TypeVar("M", bound=Module)


def skip_init(module_cls: Callable[..., M], *args: Any, **kwargs: Any) -> M:
    """`module_cls(*args, **kwargs)` with memory but no initial values, and with no random draws.

    It is built on the meta device, and then `to_empty` takes it to `device=`, or the default one.
    """
    if not (isinstance(module_cls, type) and issubclass(module_cls, Module)):
        raise DTypeError(f"skip_init takes a subclass of nn.Module, not {module_cls!r:.80}.")
    where = kwargs.get("device") or get_default_device()
    with META:
        module: Any = module_cls(*args, **kwargs | ({"device": META} if "device" in kwargs else {}))
    return module.to_empty(device=where)
