import pytest

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from nove.cpu.jit import interpreter

OFFSETS = (
    "HEADER",
    "_ITEMS",
    "_DATA",
    "_NDIM",
    "_BASE",
    "_DTYPE",
    "_FLAGS",
    "_LETTERS",
    "_ITEMSIZE",
)


@pytest.mark.parametrize("name", OFFSETS)
def test_an_offset_that_is_a_word_out_is_found(monkeypatch, name):
    interpreter.check_layouts()
    word = 8 if name in ("HEADER", "_ITEMS") else 1
    monkeypatch.setattr(interpreter, name, getattr(interpreter, name) - word)
    with pytest.raises(ImportError, match="lays out its objects"):
        interpreter.check_layouts()
