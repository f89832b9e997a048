"""`export` as PyTorch's users call it, and what it writes."""

import dataclasses
import io
import subprocess
import sys

import onnx
import pytest

import nove
from nove import nn
from nove.errors import ArgumentError, ExportError
from nove.onnx import Dim, TrainingMode, check, export, is_in_onnx_export, program
from nove.onnx.forms import _FORMS
from tests.onnx.runtime import assert_agrees, opened, run

X = nove.arange(32.0).view(1, 32) / 9
BATCH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}


def network():
    return nn.Sequential(nn.Linear(32, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 2))


class Pair(nn.Module):
    def forward(self, x, mask=None, bias=None, scale=1.0):
        y = x * scale if mask is None else x * scale * mask
        return {"logits": y if bias is None else y - bias, "rest": (x.sum(1), None, len(x))}


def ends(session):
    return {x.name: x.shape for x in (*session.get_inputs(), *session.get_outputs())}


def test_it_exports_in_eval_mode_and_leaves_the_model_as_it_was(tmp_path, device):
    model, path = network().to(device), tmp_path / "new" / "m.onnx"
    model[1].eval()
    before = {name: x.clone() for name, x in model.state_dict().items()}
    export(model, X.to(device), path, **BATCH, output_names=["y"], do_constant_folding=True)
    assert [module.training for module in model.modules()] == [True, True, False, True, True]
    assert all(x.equal(before[name]) for name, x in model.state_dict().items())
    assert [*path.parent.iterdir()] == [path]
    session = opened(path)
    assert ends(session) == {"x": ["batch", 32], "y": ["batch", 2]}
    assert_agrees(session, model.eval(), nove.randn(5, 32, device=device))
    names = {x.name for x in onnx.load(path).graph.initializer}
    assert names == before.keys() - {"1.num_batches_tracked"}


@pytest.mark.parametrize(
    "options",
    [
        {"args": X, "kwargs": {"bias": X, "scale": 2, "mask": X}},
        {"args": (X, {"bias": X, "scale": 2, "mask": X})},
        {"args": {"bias": X, "scale": 2, "mask": X, "x": X}},
        {"args": (X, X, X, 2)},
        {
            "args": X,
            "kwargs": {"mask": X, "bias": X, "scale": 2},
            "input_names": ["x", "bias", "mask"],
        },
    ],
)
def test_ways_to_give_arguments(options):
    session = opened(export(Pair(), **options, dynamic_shapes={"x": {0: Dim("n")}}))
    assert ends(session) == {
        "x": ["n", 32], "mask": [1, 32], "bias": [1, 32],
        "logits": ["n", 32], "rest_0": ["n"], "rest_2": [],
    }  # fmt: skip
    logits, _, count = run(session, nove.ones(3, 32), X, X * 0 + 1)
    assert count == 3 and nove.tensor(logits).allclose(2 * X - 1)


def test_nested_inputs_and_a_dataclass_of_outputs():
    Result = dataclasses.make_dataclass("Result", ["total", "exporting"])

    def model(batch):
        return Result(batch["a"] + batch["b"][0], is_in_onnx_export())

    shapes = [{"a": {0: "n"}, "b": [{0: "n"}]}]
    session = opened(export(model, ({"a": X, "b": [X]},), dynamic_shapes=shapes))
    assert [*ends(session)] == ["batch_a", "batch_b_0", "total", "exporting"]
    assert run(session, X, X)[1] and not is_in_onnx_export()


def test_a_file_object_and_a_program_that_is_saved_later(tmp_path):
    model, file = network().eval(), io.BytesIO()
    exported = export(nove.compile(model), (X,), file, **BATCH)
    assert_agrees(opened(file.getvalue()), model, nove.randn(3, 32))
    model[0].weight.data += 1
    exported.save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == file.getvalue()


@pytest.mark.parametrize("asked", [False, True])
def test_large_weights_go_in_a_file_of_their_own(asked, tmp_path, monkeypatch):
    monkeypatch.setattr(program, "_MOST_BYTES", 2**31 if asked else 2000)
    model = network().eval()
    export(model, X, tmp_path / "m.onnx", **BATCH, external_data=asked)
    assert (tmp_path / "m.onnx.data").stat().st_size == model[0].weight.nbytes
    assert_agrees(opened(tmp_path / "m.onnx"), model, nove.randn(3, 32))
    if not asked:
        with pytest.raises(ArgumentError, match="give a path"):
            export(model, X, io.BytesIO())


def test_a_graph_that_is_wrong_at_another_size_does_not_replace_the_file(tmp_path, monkeypatch):
    monkeypatch.setitem(_FORMS, "flip", lambda g, x, axes: x)  # which is right for one row
    (path := tmp_path / "m.onnx").write_bytes(b"earlier")
    with pytest.raises(ExportError, match='with batch = 2: "output" is off by'):
        export(lambda x: x.flip(0) + nove.arange(len(x))[:, None].flip(0), X, path, **BATCH)
    assert path.read_bytes() == b"earlier"


def test_without_onnx_runtime_exceptions_are_still_checked(monkeypatch):
    monkeypatch.setattr(check, "find_spec", lambda name: None)
    export(lambda x: x.flip(0) if len(x) > 1 else x, X, **BATCH)
    with pytest.raises(ExportError, match='"batch" cannot be dynamic'):
        export(lambda x: x + 1 if len(x) > 1 else x, X, **BATCH)


def test_state_is_refused_and_inputs_are_not_changed():
    model, x = network(), -nove.ones(2, 32)
    with pytest.raises(ExportError, match=r"writes to 1\.running_mean"):
        export(model, x, training=TrainingMode.PRESERVE)
    assert not model[1].running_mean.any()
    export(nn.ReLU(inplace=True), x)
    assert (x == -1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_axes": {"x": [0]}}, r"inputs and outputs are \['input', 'output'\]"),
        ({"dynamic_axes": {"input": [2]}}, "no axis 2"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, "n = 1, but 32"),
        ({"dynamic_shapes": [{0: Dim("n", min=2)}]}, "from 2 to inf"),
        ({"dynamic_shapes": {"y": None}}, "mirror the arguments"),
        ({"input_names": ["a", "b"]}, "2 names for 1 tensors"),
        ({"input_names": ["a"], "output_names": ["a"]}, "names two"),
        ({"opset_version": 11}, "from 13 to"),
        ({"export_params": False}, "with the weights"),
        ({"dynamic_axis": {}}, "does not take dynamic_axis"),
        ({"args": X.numpy()}, "as a tensor"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ArgumentError, match=message):
        export(network(), **{"args": X} | options)


def test_a_model_with_no_weights_yet_is_refused():
    for model in nn.LazyLinear(2), nn.Linear(32, 2, device="meta"):
        with pytest.raises(ArgumentError, match="weights"):
            export(model, X)


def test_bfloat16_is_refused():
    with pytest.raises(ExportError, match=r"model\.float\(\)"):
        export(network().bfloat16(), X.bfloat16())


SCRIPT = """
import torch
from torch.export import Dim
model = torch.nn.Linear(3, 2)
torch.onnx.export(model, torch.randn(2, 3), "m.onnx", dynamic_shapes=({0: Dim("batch")},))
"""


@pytest.mark.slow
def test_a_script_for_pytorch(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "-m", "nove", "run", "script.py"], cwd=tmp_path, check=True)
    assert ends(opened(tmp_path / "m.onnx"))["output"] == ["batch", 2]
