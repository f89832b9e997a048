"""Every kernel compiles for real cards."""

import re
from importlib.resources import files

import pytest

from nove.backend.dtypes import FLOAT32, bfloat16
from nove.kernels.program import program_for
from nove_cuda import codegen, indexing, loops, reduction
from nove_cuda.launch import ELEMENTS, program

SOURCES = sorted(
    p.name[:-3] for p in (files("nove_cuda") / "source").iterdir() if p.name[-3:] == ".cu"
)


@pytest.fixture(scope="module")
def nvrtc():
    module = pytest.importorskip("cupy", reason="compiling needs the cuda-checks extra").cuda.nvrtc
    try:
        module.getVersion()
    except RuntimeError as error:
        pytest.skip(f"compiling needs NVRTC, from the cuda-checks extra: {error}")
    return module


@pytest.mark.parametrize("file", SOURCES)
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_it_compiles_without_warnings(nvrtc, file, architecture):
    for dtype in ELEMENTS:
        code, options = program(file, dtype)
        handle = nvrtc.createProgram(code, f"{file}.cu", [], [])
        try:
            nvrtc.compileProgram(handle, [*options, "-ftz=true", f"-arch={architecture}"])
        finally:
            log = nvrtc.getProgramLog(handle)
            print(log)
        assert not log.strip("\0\n ")
        assert nvrtc.getCUBIN(handle).startswith(b"\x7fELF")
        nvrtc.destroyProgram(handle)


def _built(nvrtc, code, options, architecture):
    handle = nvrtc.createProgram(code, "kernel.cu", [], [])
    nvrtc.compileProgram(handle, [*options, "-ftz=true", f"-arch={architecture}"])
    assert not nvrtc.getProgramLog(handle).strip("\0\n ")
    assert nvrtc.getCUBIN(handle).startswith(b"\x7fELF")
    return nvrtc.getPTX(handle).decode()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_generated_kernels_move_16_bytes_and_keep_their_plan_out_of_local_memory(
    nvrtc, monkeypatch, architecture
):
    monkeypatch.setattr(codegen, "starter", lambda *found: _built(nvrtc, *found[:2], architecture))
    half, single = bfloat16.numpy_dtype, FLOAT32
    steps = program_for(lambda m, a, b: m.normal_cdf(a + b) * 2, [None, None]).steps
    code = loops._Code(
        steps, single, (half, half, single), ("vector", "broadcast"), 3, 8, "unsigned"
    )
    walk = {"LANES": 8, "COUNTER": "unsigned"}
    for ptx in (
        loops._kernel.__wrapped__(code),
        reduction._kernel.__wrapped__(
            "add", (("array", 0),), single, half, False, KEPT=2, FOLDED=2, ACROSS=0, **walk
        ),
        indexing._kernel.__wrapped__(E="short", RANK=2, **walk),
        _built(nvrtc, *program("lists", single, "RULE=Add"), architecture),
    ):
        assert re.search(r"ld\.(global\.)?(nc\.)?v(4\.[ufb]32|2\.[ub]64)", ptx)
        assert ".local" not in ptx
