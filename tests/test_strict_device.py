import numpy as np
import pytest

import nove
from nove.backend.devices import namespace


@pytest.mark.parametrize(
    "leak",
    [
        np.asarray,
        np.exp,
        lambda x: x + np.ones(2),
        lambda x: np.ones(2) + x,
        lambda x: x[np.array([0])],
        lambda x: x.argmax(),
    ],
)
def test_it_refuses_what_cupy_refuses(leak):
    with pytest.raises(TypeError):
        leak(nove.ones(2, dtype=nove.bfloat16, device="strict")._array)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.busday_count,
        lambda xp, x: x.setflags,
        lambda xp, x: x.flags.writeable,
        lambda xp, x: x.max(initial=0),
        lambda xp, x: xp.sum(x, where=x > 0),
        lambda xp, x: xp.exp(x, out=x, where=x > 0),
        lambda xp, x: xp.maximum(x, [1, 2]),
        lambda xp, x: xp.argsort(x, stable=True),
        lambda xp, x: xp.logical_not(x.astype("bfloat16")),
        lambda xp, x: x.astype("bfloat16")[None, None] @ x.astype("bfloat16")[:, None],
        lambda xp, x: xp.add.at(x.astype("int8"), 0, 1),
    ],
)
def test_the_strict_device_refuses_what_numpy_has_and_cupy_lacks(call):
    pytest.importorskip("cupy", reason="CuPy comes with the cuda-checks extra")
    call(np, np.ones(2, np.float32))
    x = nove.ones(2, device="strict")._array
    with pytest.raises((AttributeError, TypeError)):
        call(namespace(x), x)
