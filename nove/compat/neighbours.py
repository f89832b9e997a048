"""Teaching other libraries about nove's tensors. `NEIGHBOURS` in `paths.py` says when."""

from __future__ import annotations

from typing import Any

import nove


def teach_einops(backends: Any) -> None:
    """einops finds a backend among its base class's subclasses. PyTorch's fits nove."""

    def start(backend: Any) -> None:
        backend.torch = nove

    members = {"framework_name": "nove", "__init__": start}
    backends.NoveBackend = type("NoveBackend", (backends.TorchBackend,), members)


def teach_tensorboardx(module: Any) -> None:
    """tensorboardX knows a tensor by the word "torch" in the name of its class."""
    make_np = module.make_np

    def convert(x: Any) -> Any:
        return make_np(x.numpy(force=True) if isinstance(x, nove.Tensor) else x)

    module.make_np = convert
