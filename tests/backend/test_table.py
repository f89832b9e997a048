import ml_dtypes
import numpy as np
import pytest

from nove.backend import table


@pytest.fixture
def halve(monkeypatch):
    monkeypatch.setattr(table, "KERNELS", {})
    monkeypatch.setattr("nove.backend.devices.Backend.tuned_package", lambda _: "nove.backend")
    monkeypatch.delenv("NOVE_KERNELS", raising=False)

    @table.expects(x="N")
    @table.kernel
    def halve(x):
        return x / 2, "portable"

    halve.stand_in("cpu")(lambda x: (x / 2, "tuned") if x.dtype == np.float32 else NotImplemented)
    return halve


def test_a_stand_in_runs_unless_it_declines(halve):
    assert [halve(np.ones(1, dtype))[1] for dtype in "fd"] == ["tuned", "portable"]


def test_narrow_floats_reach_a_float32_stand_in_and_come_back_narrow(halve):
    result, who = halve(np.ones(1, ml_dtypes.bfloat16))
    assert (result.dtype, who) == (ml_dtypes.bfloat16, "tuned")


def test_the_environment_switches_stand_ins_off(halve, monkeypatch):
    monkeypatch.setenv("NOVE_KERNELS", "fastest")
    with pytest.raises(ValueError, match="NOVE_KERNELS"):
        halve(np.ones(1, "f"))
    monkeypatch.setenv("NOVE_KERNELS", "portable")
    assert halve(np.ones(1, "f"))[1] == "portable"


def test_a_stand_in_sees_only_what_the_contract_admits(halve):
    seen = []
    halve.stand_in("cpu")(seen.append)
    assert halve(np.ones(1, "i"))[1] == "portable"
    with pytest.raises(ValueError, match="halve: x has the wrong shape"):
        halve(np.ones((1, 1), "f"))
    assert not seen


def test_a_kernel_without_a_contract_cannot_have_a_stand_in(halve):
    with pytest.raises(TypeError, match="@expects"):
        table.kernel(halve.portable).stand_in("cpu")
