"""The device as a user meets it."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from unittest.mock import Mock

import numpy as np
import pytest

import nove
from nove import nn
from nove.backend import devices
from nove.cli.main import main
from nove.errors import ArgumentError, DeviceError, DTypeError
from nove.kernels.conv import conv
from nove_cuda import backend, doctor, graphs, memory
from nove_cuda.doctor import check_stand_ins, cudnn_problem, stand_ins
from tests.cuda.processes import in_new_process


def assert_no_gpu(message):
    assert not nove.cuda.is_available() and nove.cuda.devices() == []
    nove.cuda.empty_cache()
    with pytest.raises(DeviceError, match=message):
        nn.Linear(2, 2).cuda()


def test_a_missing_cupy_is_named(monkeypatch):
    monkeypatch.delitem(devices._BY_NAME, "cuda", raising=False)
    monkeypatch.setattr(backend, "import_module", lambda name: import_module(f"no_{name}"))
    assert_no_gpu('needs CuPy.*"cuda13"')


@in_new_process
def test_a_missing_gpu_is_named(card):
    card.flag("gpus").value = 0
    assert_no_gpu("driver.*cudaErrorNoDevice")


@in_new_process
def test_the_first_gpu_used_is_the_only_one_in_any_thread(card):
    card.flag("gpus").value = 2
    assert nove.cuda.device_count() == 2
    assert nove.cuda.devices()[1] == (nove.device("cuda:1"), "Mock H100", 81559 << 20, (9, 0))
    with pytest.raises(DeviceError, match=r"cuda:2.*number of GPUs is 2"):
        nove.ones(1, device="cuda:2")
    with pytest.raises(DeviceError, match="Expected a GPU"):
        nove.cuda.set_device("cpu")
    with nove.cuda.device(1):
        x = nove.ones(2).cuda()
    assert import_module("cupy").cuda.runtime.getDevice() == nove.cuda.current_device() == 1
    assert x.relu().device == nove.ones(1).cuda().device == nove.device("cuda:1")
    with pytest.raises(DeviceError, match=r'"cuda:1" and cannot also use "cuda:0"'):
        x.to("cuda:0")
    with pytest.raises(DeviceError, match="cpu and cuda:1"):
        x + nove.ones(2)
    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(DeviceError, match=r"set_device\(1\)"):
            thread.submit(x.relu).result()
        thread.submit(nove.cuda.set_device, 1).result()
        assert thread.submit(x.relu).result().tolist() == [1, 1]


def test_running_out_of_memory_is_a_clear_error_that_can_be_survived(cuda):
    with pytest.raises(nove.cuda.OutOfMemoryError, match=r"cuda:0: Out of memory.*smaller batch"):
        nove.empty(1 << 40, device="cuda")
    nove.cuda.empty_cache()
    assert nove.ones(2, device="cuda").relu().tolist() == [1, 1]


@pytest.mark.parametrize("dtype", [nove.bool, nove.int64, nove.bfloat16, nove.float32])
def test_downloads_go_through_a_bounded_pinned_buffer(card, monkeypatch, dtype):
    monkeypatch.setattr(memory, "STAGING_BYTES", 24)
    x = (nove.randn(7, 5) * 3).to(dtype)
    for part in (lambda x: x), nove.t, (lambda x: x[2, 3]), (lambda x: x[:0]), (lambda x: x[:, 1]):
        assert nove.equal(part(x.cuda()).cpu(), part(x))
    assert max(size for _, size in card.launches(x.cuda().cpu)) == 24


def test_files_move_between_devices(cuda, tmp_path):
    def model():
        return nn.Sequential(nn.Linear(3, 4, dtype=nove.bfloat16), nn.BatchNorm1d(4))

    first, there, back = model(), model().cuda(), model()
    there.store.load(first.store.save(tmp_path / "from-cpu"))
    back.store.load(there.store.save(tmp_path / "from-gpu"))
    assert all(x.is_cuda for x in there.state_dict().values())
    assert all(map(nove.equal, first.state_dict().values(), back.state_dict().values()))


def test_float8_is_refused_by_name(cuda):
    with pytest.raises(DTypeError, match="float8_e5m2"):
        nove.ones(2).to(nove.float8_e5m2).cuda()


def test_tf32_is_off_until_it_is_asked_for(cuda):
    a = nove.randn(256, 256)

    def error():
        return ((a.cuda() @ a.cuda()).cpu() - a.double() @ a.double()).abs().max().item()

    assert error() < 2e-4
    nove.set_float32_matmul_precision("high")
    assert 2e-4 < error() < 0.2
    with pytest.raises(ArgumentError, match="'low'"):
        nove.set_float32_matmul_precision("low")


def test_convolutions_need_no_cudnn(cuda, monkeypatch):
    monkeypatch.setattr(graphs, "_library", lambda: None)
    layer, x = nn.Conv2d(2, 3, 3), nove.randn(2, 2, 5, 5)
    expected = layer(x).detach().numpy()
    graphs._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="cuDNN is missing") as caught:
        for _ in range(2):
            np.testing.assert_allclose(
                layer.cuda()(x.cuda()).numpy(force=True), expected, atol=1e-5
            )
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:cuDNN is missing")
def test_the_doctor_says_that_cudnn_is_missing(cuda, monkeypatch, capsys):
    monkeypatch.setattr(graphs, "_library", lambda: None)
    assert conv in stand_ins()
    monkeypatch.setattr(doctor, "stand_ins", lambda: [conv])
    assert main(["doctor"]) == 0
    assert "cuDNN is missing" in capsys.readouterr().out


def test_the_doctor_names_each_wrong_stand_in_and_no_other(cuda, monkeypatch):
    kernels = {kernel.name: kernel for kernel in stand_ins()}
    monkeypatch.setitem(kernels["softmax"].stand_ins, "cuda", abs)
    monkeypatch.setitem(kernels["log_softmax"].stand_ins, "cuda", lambda x: 1 / 0)
    findings = check_stand_ins()
    problems = {finding.kernel: finding.problem for finding in findings if finding.problem}
    assert problems.keys() == {"softmax", "log_softmax"}
    assert "off by" in problems["softmax"] and "ZeroDivisionError" in problems["log_softmax"]
    assert cudnn_problem(findings) is None
    declined = {f.kernel for f in findings if f.error is None and not f.problem}
    assert all(kernels[name].family in ("conv", "attention") for name in declined)


@pytest.mark.parametrize("installed", [True, False])
def test_cudnn_needs_more_than_its_frontend(monkeypatch, installed):
    loader = getattr(graphs, "_real_library", graphs._library)  # the mock puts the double there
    modules = Mock()
    modules.backend_version.side_effect = None if installed else RuntimeError("no cudnnGetVersion")
    monkeypatch.setattr(graphs, "find_spec", bool)
    monkeypatch.setattr(graphs, "import_module", lambda name: modules)
    assert (loader.__wrapped__() is not None) == installed
    steps = [(call[0], *call[1]) for call in modules.mock_calls[1:]]
    loads = [("load_nvidia_dynamic_lib", name) for name in ("cudart", "nvrtc")]
    assert steps == ([*loads, ("create_handle",)] if installed else [])


@pytest.mark.filterwarnings("ignore:cuDNN has no")
def test_the_backends_switches_set_the_precision(card, monkeypatch):
    a, b = (nove.full((8, 8), 1 + 2**-12, device="cuda"), nove.eye(8, device="cuda"))
    nove.backends.cuda.matmul.allow_tf32 = True
    assert (a @ b).max() == 1 and nove.backends.cudnn.allow_tf32
    asked = []
    monkeypatch.setattr(graphs, "_library", lambda: "cuDNN")
    monkeypatch.setattr(graphs, "_plan", lambda *arguments: asked.append(arguments[-1]))
    for allowed in False, True:
        nove.backends.cudnn.allow_tf32 = allowed
        nn.functional.conv2d(a[None, None], b[None, None])
        assert asked[-1] is allowed
    nove.backends.cuda.matmul.fp32_precision = "ieee"
    assert (a @ b).max() > 1 and nove.get_float32_matmul_precision() == "highest"


@in_new_process
def test_memory_is_counted(card):
    cuda = nove.cuda
    kept = nove.empty(1024, device="cuda")
    nove.empty(2048, device="cuda")
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (4096, 3 * 4096)
    cuda.empty_cache()
    assert (cuda.memory_reserved(), cuda.max_memory_reserved()) == (4096, 3 * 4096)
    assert cuda.mem_get_info() == ((81559 << 20) - card.counter("in_use"), 81559 << 20)
    cuda.reset_peak_memory_stats()
    nove.empty(512, device="cuda")
    assert cuda.max_memory_allocated() == cuda.max_memory_reserved() == 4096 + 2048
    assert kept.get_device() == 0 and not kept.is_cpu


def test_what_scripts_ask_of_a_gpu(card):
    cuda = nove.cuda
    assert nove.accelerator.current_accelerator() == nove.device("cuda")
    assert cuda.get_device_capability() == (9, 0) and cuda.is_bf16_supported()
    assert cuda.get_device_properties(0).major == 9 and cuda.amp.GradScaler().is_enabled()
    with cuda.device(0):
        states, first = cuda.get_rng_state_all(), nove.rand(2, device="cuda")
    cuda.set_rng_state_all(states)
    assert first.get_device() == 0 and nove.equal(nove.rand(2, device="cuda"), first)
    for x in cuda.FloatTensor([1]), nove.ones(1).long().type(cuda.FloatTensor):
        assert x.is_cuda and isinstance(x, cuda.FloatTensor)
        assert not isinstance(x.cpu(), cuda.FloatTensor)
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    start.record()
    with pytest.raises(DeviceError, match="Record both"):
        start.elapsed_time(end)
    end.record()
    assert start.elapsed_time(end) > 0
