import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import nn
from nove.backend.table import tuned_enabled
from nove.text import Runtime
from nove.text.decode.replay import Replay
from tests.text import small

pytest.importorskip("numba", reason="tapes hold tuned kernels")
pytestmark = pytest.mark.skipif(not tuned_enabled(), reason="tapes hold tuned kernels")


def counting_passes(pipe, monkeypatch):
    """A list that grows each time Python runs the blocks."""
    body, passes = type(pipe.model._body), []
    transform = body.transform
    monkeypatch.setattr(body, "transform", lambda *args: passes.append(1) or transform(*args))
    return passes


def logits_seen(pipe, count):
    seen = []

    def sampler(logits, random):
        seen.append(np.array(logits))
        return 3 + 7 * len(seen) % 200

    pipe.generate("the cat", max_tokens=count, sampler=sampler)
    return np.stack(seen)


def without_tapes(monkeypatch):
    monkeypatch.setattr(Replay, "logits", lambda *args: None)


@pytest.mark.parametrize("family", ["gpt2", "llama", "phi"])
@pytest.mark.parametrize("options", [{}, {"dtype": nove.bfloat16}, {"quant": "nf4"}], ids=str)
def test_a_tape_gives_the_bits_of_the_modules(family, options, monkeypatch):
    pipe = small.pipeline(family, **options)
    passes = counting_passes(pipe, monkeypatch)
    taped = logits_seen(pipe, 80)
    assert len(passes) == 3  # the prompt, a recording, and another when the cache has grown
    without_tapes(monkeypatch)
    assert logits_seen(pipe, 80).tobytes() == taped.tobytes()


class Shifted(nn.Identity):
    def forward(self, x):
        return x.add_(1)


def with_adapter(model):
    nn.lora.attach(model, "*.q_proj", rank=2)
    for name, tensor in model.named_parameters():
        if "lora_B" in name:
            nn.init.normal_(tensor)


def doubling(module, args, output):
    output.mul_(2)


def with_function(function):
    def change(model):
        mlp = model.model.layers[0].mlp
        del mlp.act_fn
        mlp.act_fn = function

    return change


def writes_through_numpy(x):
    x.numpy()[..., 0] = 1
    return x


CHANGES = {
    "function in place": with_function(lambda x: F.silu(x).clamp_(max=0.1)),
    "method in place": with_function(nove.Tensor.tanh_),
    "write through numpy": with_function(writes_through_numpy),
    "branch": with_function(lambda x: F.silu(x) if x.numpy()[0, 0, 0] > 0 else x),
    "hook": lambda model: model.model.norm.register_forward_hook(doubling),
    "own class": lambda model: setattr(model.model.layers[0].mlp, "act_fn", Shifted()),
    "in place": lambda model: setattr(model.model.layers[0].mlp, "act_fn", nn.ReLU(inplace=True)),
    "numpy": lambda model: setattr(model.model.layers[0].mlp, "act_fn", nn.Softplus()),
    "adapter": with_adapter,
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_tape_would_miss_is_still_run(change, monkeypatch):
    pipe = small.pipeline()
    CHANGES[change](pipe.model)
    pipe.model.eval()
    found = logits_seen(pipe, 6)
    without_tapes(monkeypatch)
    assert logits_seen(pipe, 6).tobytes() == found.tobytes()


def masked(x):
    x[..., :5] = 0
    return x


@pytest.mark.parametrize(
    "function", [lambda x: x.clamp_(max=0.1), masked, lambda x: x + x if x[0, 0, 0] > 0 else x]
)
def test_an_op_that_is_not_recorded_in_noves_own_layer_switches_the_tape_off(function, monkeypatch):
    monkeypatch.setattr("nove.models.transformer.activated", lambda layer, _, x: function(layer(x)))
    found = logits_seen(small.pipeline(), 12)
    without_tapes(monkeypatch)
    assert logits_seen(small.pipeline(), 12).tobytes() == found.tobytes()


def test_weights_that_get_new_memory_during_a_stream_are_used(monkeypatch):
    def tokens():
        pipe = small.pipeline()
        stream = pipe.stream("the cat", max_tokens=30, **small.ENDLESS)
        for _ in range(3):
            next(stream)
        for old, new in zip(pipe.model.parameters(), small.model(seed=1).parameters(), strict=True):
            old.data = new.data
        return stream.result().tokens

    taped = tokens()
    without_tapes(monkeypatch)
    assert tokens() == taped


def test_requests_that_join_and_leave_share_tapes(monkeypatch):
    pipe, runtime = small.pipeline(), Runtime()
    asked = {"the cat": 40, "sat on the": 15, "mat": 30}
    alone = [pipe.generate(text, max_tokens=n, **small.ENDLESS).tokens for text, n in asked.items()]
    runtime.reload(pipe.model, tokenizer=small.tokenizer(), device="cpu")
    passes = counting_passes(pipe, monkeypatch)
    requests = [runtime.stream(text, max_tokens=n, **small.ENDLESS) for text, n in asked.items()]
    assert [request.result().tokens for request in requests] == alone
    assert len(passes) <= 9  # for each request: its prompt, and a recording as it joins and leaves
