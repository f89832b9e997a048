"""A switch does what it says, or cannot change a result."""

import pickle

import numpy as np
import pytest

import nove
from nove import nn
from nove.backend import determinism, matmul_precision
from nove.errors import ArgumentError
from tests import strict_device
from tests.devices import HAS_GPU


@pytest.mark.skipif(HAS_GPU, reason="it is about a machine without one")
def test_a_scripts_choice_of_device_comes_to_the_cpu():
    import nove.backends.cudnn as cudnn

    from nove.cuda.amp import GradScaler, autocast

    found = nove.accelerator, nove.backends.mps, nove.mps, nove.xpu, cudnn
    assert not any(each.is_available() for each in found)
    assert nove.accelerator.current_accelerator() is cudnn.version() is nove.version.cuda is None
    assert nove.cuda.max_memory_allocated() == 0 and not nove.cuda.is_bf16_supported()
    x = nove.ones(2, 2)
    with autocast():
        assert (x @ x).dtype is nove.float32 and GradScaler().scale(x) is x
    assert (x.get_device(), x.is_cpu, x.is_sparse, x.is_xpu) == (-1, True, False, False)
    assert pickle.loads(pickle.dumps(cudnn)) is cudnn is nove.backends.cudnn


def test_tf32_flags_read_back(monkeypatch):
    monkeypatch.setattr(matmul_precision, "_precision", "highest")
    cudnn = nove.backends.cudnn
    nove.set_float32_matmul_precision("high")
    assert nove.backends.cuda.matmul.fp32_precision == "tf32"
    with cudnn.flags(allow_tf32=False):
        assert cudnn.conv.fp32_precision == "ieee"
    assert cudnn.allow_tf32
    with pytest.raises(ArgumentError, match="ieee"):
        cudnn.fp32_precision = "fast"


def test_deterministic_sums_are_made_on_the_host(monkeypatch):
    monkeypatch.setattr(determinism, "_required", False)
    index, values = nove.randint(3, (50,)), nove.randn(50, 2)
    nove.use_deterministic_algorithms(True)
    strict_device.waits.clear()
    total = nove.zeros(3, 2, device="strict").index_add(0, index.to("strict"), values.to("strict"))
    assert strict_device.waits and nove.are_deterministic_algorithms_enabled()
    assert nove.allclose(total.cpu(), nove.zeros(3, 2).index_add(0, index, values))


def test_jit_gives_code_back_and_saves_none(tmp_path):
    model, jit = nn.Linear(1, 1), nove.jit
    assert jit.script(model) is jit.trace(model, nove.ones(1)) is model
    assert jit.ignore(len) is jit.ignore(drop=True)(len) is len
    assert not jit.is_scripting() and not isinstance(model, jit.ScriptModule)
    with pytest.raises(ArgumentError, match="state_dict"):
        jit.save(model, tmp_path / "model.pt")
    with pytest.raises(ArgumentError, match="code"):
        jit.load(tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


def test_autocast_tells_its_state():
    assert not nove.is_autocast_enabled("cpu") and nove.get_autocast_dtype("cpu") is nove.bfloat16
    with nove.autocast("cpu", nove.float16):
        assert nove.is_autocast_enabled("cpu") and not nove.is_autocast_enabled()
        assert nove.get_autocast_dtype("cpu") is nove.float16


@pytest.mark.parametrize(("cast", "dtype"), [(None, nove.bfloat16), (nove.float32, nove.float32)])
def test_a_functions_backward_has_the_autocast_of_its_forward(cast, dtype):
    seen = []

    class Square(nove.autograd.Function):
        @staticmethod
        @nove.amp.custom_fwd(device_type="cpu", cast_inputs=cast)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @nove.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append((grad.float() @ grad.float()).dtype)
            return grad

    with nove.autocast("cpu"):
        y = Square.apply(nove.ones(2, 2, dtype=nove.float16, requires_grad=True))
    y.sum().backward()
    assert seen == [y.dtype] == [dtype]


def test_seeds():
    with nove.random.fork_rng():
        first = nove.rand(2)
    assert nove.equal(nove.rand(2), first)
    assert nove.seed() != nove.seed() == nove.initial_seed()


def test_the_profiler_gives_a_table():
    from nove.profiler import ProfilerActivity, profile, record_function

    with profile(activities=[ProfilerActivity.CPU]) as prof, record_function("step"):
        nove.ones(2).exp().sin()
    assert "exp" in prof.key_averages().table(sort_by="cpu_time_total")
    assert prof.key_averages().table(row_limit=1).count("\n") == 3


def test_assert_close():
    close, x = nove.testing.assert_close, nove.ones(3)
    close({"a": [x + 1e-6, 2.0, None]}, {"a": [np.ones(3, np.float32), 2.0, None]})
    with pytest.raises(AssertionError, match=r"In \['a'\]: In \[1\]: 3 of 3"):
        close({"a": [x, x]}, {"a": [x, x + 1]})
    close(x.double(), x + 0.01, rtol=0, atol=0.1, check_dtype=False)
    different = {
        "1 of 3.*at \\(2,\\)": nove.tensor([1, 1, 1.001]),
        "3 of 3": x * nove.nan,
        "shapes": x[None],
        "dtypes": x.double(),
    }
    for message, y in different.items():
        with pytest.raises(AssertionError, match=message):
            close([y], [x])
    with pytest.raises(AssertionError, match="keys"):
        close({"a": x}, {"b": x})
