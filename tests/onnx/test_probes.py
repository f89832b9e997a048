"""Sizes that flow through a model's Python are followed, or refused by name."""

import math

import pytest

import nove
import nove.nn.functional as F
from nove import nn
from nove.errors import ExportError
from nove.onnx import Dim, export
from tests.onnx.runtime import assert_agrees, assert_exports, opened, run

MASK = nove.ones(300, 300).tril()
SCOPE = {"nove": nove, "F": F, "math": math, "MASK": MASK}


def function_of(expression):
    """It may use `x` of shape `(b, t, 4)`, `b` and `t`."""
    body = eval(f"lambda x, b, t: {expression}", SCOPE)
    return lambda x: body(x, *x.shape[:2])


def sequences(batch, length):
    return (nove.randn(batch, length, 4),)


@pytest.mark.parametrize(
    "expression",
    [
        "x.view(b * t, -1).view(b, t * 2, 2).reshape(b * 2, t, 2)",
        "x + nove.arange(3, t + 3)[:, None]",
        "(x @ x.mT).masked_fill(MASK[:t, :t] == 0, -math.inf).softmax(-1)",
        "x / math.sqrt(t) + math.log(t + 0.0) * x + x / (2 * t + 1) + len(x) / t",
        "x[:, t // 2 :].sum(1) + x[:, : -(-t // 3)].sum(1) ",
        "x[:, t - 1] + x[:, : int(t * 0.75)].sum(1)",
        "F.pad(x, (0, 0, 0, -t % 8)).view(b, -1, 8, 4).sum(2)",
        "x[:, -min(t, 100) :] * max(t - 20, 1)",
        "x * nove.tensor([b, t, 1, b * t])",
        "x.masked_fill(nove.ones(t, 4).triu(1).bool(), 0) if t > 1 else x.tril()",
        "F.pad(x, (0, 0, 0, 4 - t % 4)) if t % 4 else x",
        "x[nove.arange(b), (x[..., 0] > 0).sum(1) - 1]",
        "x[x[..., 0] > 0].sum(0) + x[x[..., 0] > 0].view(-1, 2, 2).sum()",
        "F.avg_pool1d(x.mT, t) + F.max_pool1d(x.mT, t) + x.var(1, False)[..., None]",
    ],
)
def test_sizes_are_followed(expression):
    others = (3, 7), (1, 1), (2, 16), (5, 5), (4, 123)
    assert_exports(function_of(expression), sequences, "bt-", (1, 6), *others)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("sum(x[:, i] for i in range(t))", "loop or a branch"),
        ("nove.stack([row * 2 for row in x.unbind(1)])", "loop or a branch"),
        ("nove.cat([x[:, i : i + 64].softmax(1) for i in range(0, t, 64)], 1)", "max=64"),
        ("x * 2 if t > 5000 else x", "max="),
        ("x * (2 if t > 500 else 1)", "1 at 2, 2 at 5"),
        ("x + 1 if t == 77 else -x", "t = 77"),
        ("x + 1 if t == 1 else x", "min=2"),
        ("x + 1 if t % 5 == 0 else x - 1", "loop or a branch"),
        ("x + nove.tensor([[float(i)] for i in range(t)])", "constant"),
        ("x.view(b, 24)", "ran only with t = 6"),
        ("x * math.sin(t)", "no formula"),
        ("x * min(t, 50 * b)", "no formula"),
    ],
)
def test_a_size_that_cannot_be_followed_is_refused_by_name(expression, message, tmp_path):
    example = nove.zeros(2, 6, 4)  # on which many wrong graphs agree
    with pytest.raises(ExportError, match='"t" cannot be dynamic') as caught:
        export(
            function_of(expression), example, tmp_path / "m.onnx", dynamic_shapes=[{0: "b", 1: "t"}]
        )
    assert message in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_a_branch_beyond_a_long_example_is_found():
    with pytest.raises(ExportError, match='"samples" cannot be dynamic'):
        export(
            lambda x: -x if len(x) > 100_000 else x, nove.ones(48_000), dynamic_shapes=[["samples"]]
        )


def test_limits_make_a_branch_exportable():
    model = function_of("x.squeeze() * (2 if t > 40 else 1)")
    axes = {0: Dim("b", min=2), 1: Dim("t", min=2, max=40)}
    session = opened(export(model, sequences(2, 6), dynamic_shapes=[axes]))
    assert_agrees(session, model, *sequences(3, 40))


def test_a_loop_over_a_fixed_size_is_unrolled():
    model = function_of("sum(x[:, i] * i for i in range(t))")
    assert_exports(model, sequences, "b--", (1, 6), (9, 6))


@pytest.mark.parametrize(
    "expression",
    [
        "x if x.sum() > 0 else -x",
        "x * x.max().item()",
        "nove.from_numpy(x.numpy() * 2)",
        "x * 2 if len(x[x > 0]) else x",
    ],
)
def test_a_branch_on_a_value_is_refused_with_its_line(expression):
    with pytest.raises(ExportError, match="<string>:1"):
        export(function_of(expression), sequences(2, 6))


def test_a_refusal_cannot_be_swallowed():
    def model(x):
        try:
            return x * x.sum().item()
        except RuntimeError:
            return x

    with pytest.raises(ExportError, match="reads a value"):
        export(model, nove.ones(2))


def test_values_that_do_not_depend_on_the_inputs_may_be_read():
    gate = nove.tensor([3.0, 1.0])
    model = lambda x: x * gate.max().item() * nove.linalg.det(gate.diag()) if gate.all() else x  # noqa: E731
    assert_exports(model, sequences, "bt-", (2, 3), (4, 5))


@pytest.mark.parametrize("example", [(1, 3), (3, 3)])
def test_axes_that_must_be_equal_are_found(example):
    def model(x, y):
        return nove.cat([x, y], 2)

    arguments = *sequences(*example), *sequences(*example)
    session = opened(export(model, arguments, dynamic_axes={"x": [0, 1], "y": [0, 1]}))
    assert [x.shape for x in session.get_inputs()] == [["x_dim0", "x_dim1", 4]] * 2
    assert_agrees(session, model, *sequences(2, 5), *sequences(2, 5))


def test_an_automatic_axis_stays_fixed_if_it_must():
    program = export(nn.Linear(4, 2), sequences(2, 3), dynamic_shapes=[[Dim.AUTO] * 3])
    assert opened(program).get_inputs()[0].shape == ["input_dim0", "input_dim1", 4]


def test_an_image_model_that_takes_only_multiples_of_four():
    down, up = nn.Conv2d(2, 2, 4, 4), nn.ConvTranspose2d(2, 2, 4, 4)

    def model(x):
        y = down(x)
        rows = y.flatten(2).mT.reshape(len(x), x.shape[2] // 4, x.shape[3] // 4, 2)
        return nove.cat([x, up(rows.permute(0, 3, 1, 2))], 1)

    images = lambda *size: (nove.randn(1, 2, *size),)  # noqa: E731
    assert_exports(model, images, "--hw", (8, 8), (20, 12), (4, 44))


def test_a_cache_that_the_model_keeps_is_neither_baked_in_nor_changed():
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("ramp", nove.zeros(0), persistent=False)
            self.seen = []

        def forward(self, x):
            self.seen.append(x)
            if x.shape[1] > len(self.ramp):
                self.ramp = nove.arange(x.shape[1]) / 2
            return x + self.ramp[: x.shape[1], None]

    model = Cached()
    model(*sequences(1, 3))
    ramp = model.ramp
    session = opened(export(model, sequences(1, 6), dynamic_shapes=[{1: "t"}]))
    assert model.ramp is ramp is model.store.buffers["ramp"] and len(model.seen) == 1
    assert run(session, nove.zeros(1, 50, 4))[0][0, -1, 0] == 24.5
