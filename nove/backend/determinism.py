"""Whether a GPU must give up its few kernels whose last bits can differ between runs."""

_required = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make every op repeat bit for bit. On the CPU they always do.

    A GPU then adds values at repeated indices on the host, in order, which is slower. No op has to
    be refused, so `warn_only` changes nothing.
    """
    global _required
    _required = bool(mode)


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` last set."""
    return _required
