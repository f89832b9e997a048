"""Every kernel compiles for real cards."""

from importlib.resources import files

import pytest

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
