import platform

import pytest

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from numba.core.codegen import get_host_cpu_features

SCRIPT = """
    from nove.cpu.jit.target import LANES
    from tests.cpu.test_conformance import KERNELS, Draw, check
    for name in {names}:
        assert check(KERNELS[name].stand_ins["cpu"], KERNELS[name], Draw(None)), name
    print(LANES)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
@pytest.mark.parametrize(
    ("name", "features", "lanes"), [("haswell", "+avx,+avx2,+fma", 8), ("generic", "", 4)]
)
def test_older_processors_conform(python, name, features, lanes):
    if features and "+avx2" not in get_host_cpu_features():
        pytest.skip("needs AVX2")
    script = SCRIPT.format(
        names=["linear", "linear_backward", "quantized_linear", "evaluate", "fold"]
    )
    assert int(python(script, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features).stdout) == lanes
