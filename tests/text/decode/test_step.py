import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import nn
from nove.compiler.function import CompiledFunction
from nove.text import Runtime
from tests.text import small


def logits_seen(pipe, count):
    seen = []

    def sampler(logits, random):
        seen.append(np.array(logits))
        return 3 + 7 * len(seen) % 200

    pipe.generate("the cat", max_tokens=count, sampler=sampler)
    return np.stack(seen)


def compiled_step(pipe):
    return pipe._engine._next_logits


def without_replays(monkeypatch):
    def call(self, *args):
        return self._in_python(args, {}, encloses=False)

    monkeypatch.setattr(CompiledFunction, "__call__", call)


@pytest.mark.parametrize("family", small.CONFIGS)
@pytest.mark.parametrize("options", [{}, {"dtype": nove.bfloat16}, {"quant": "nf4"}], ids=str)
def test_a_replay_gives_the_bits_of_the_modules(family, options, monkeypatch):
    monkeypatch.setattr("nove.text.decode.kv_cache._LEAST_CAPACITY", 16)
    pipe = small.pipeline(family, **options)
    replayed = logits_seen(pipe, 30)
    assert compiled_step(pipe)._replays >= 24, compiled_step(pipe).explain()
    without_replays(monkeypatch)
    assert logits_seen(pipe, 30).tobytes() == replayed.tobytes()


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


def masked(x):
    x[..., :5] = 0
    return x


def writes_through_numpy(x):
    x.numpy()[..., 0] = 1
    return x


REPLAYED = {
    "function in place": with_function(lambda x: F.silu(x).clamp_(max=0.1)),
    "method in place": with_function(nove.Tensor.tanh_),
    "indexed write": with_function(masked),
    "hook": lambda model: model.model.norm.register_forward_hook(doubling),
    "own class": with_function(Shifted()),
    "in place": with_function(nn.ReLU(inplace=True)),
    "adapter": with_adapter,
}
EAGER = {
    "write through numpy": with_function(writes_through_numpy),
    "branch": with_function(lambda x: F.silu(x) if x[0, 0, 0] > 0 else x),
}


@pytest.mark.parametrize("change", REPLAYED | EAGER)
def test_an_altered_model_is_replayed_if_it_can_be(change, monkeypatch):
    pipe = small.pipeline()
    logits_seen(pipe, 6)
    before = compiled_step(pipe)._replays
    (REPLAYED | EAGER)[change](pipe.model)
    pipe.model.eval()
    found = logits_seen(pipe, 8)
    assert (compiled_step(pipe)._replays > before) == (change in REPLAYED)
    without_replays(monkeypatch)
    assert logits_seen(pipe, 8).tobytes() == found.tobytes()


def new_memory(model):
    for old, new in zip(model.parameters(), small.model(seed=1).parameters(), strict=True):
        old.data = new.data


@pytest.mark.parametrize("change", [new_memory, REPLAYED["hook"], with_function(nove.sin)])
def test_a_change_during_a_stream_counts_from_the_next_token(change, monkeypatch):
    def tokens():
        pipe = small.pipeline()
        stream = pipe.stream("the cat", max_tokens=30, **small.ENDLESS)
        for _ in range(5):
            next(stream)
        change(pipe.model)
        return stream.result().tokens

    replayed = tokens()
    without_replays(monkeypatch)
    assert tokens() == replayed


def test_a_model_in_training_mode_is_replayed_in_evaluation_mode():
    pipe = small.pipeline("gpt2")
    expected, before = logits_seen(pipe, 8), compiled_step(pipe)._replays
    pipe.model.train()
    assert logits_seen(pipe, 8).tobytes() == expected.tobytes()
    assert compiled_step(pipe)._replays > before and pipe.model.training


def test_requests_that_join_and_leave_share_traces():
    pipe, runtime = small.pipeline(), Runtime()
    asked = {"the cat": 40, "sat on the": 15, "mat": 30}
    alone = [pipe.generate(text, max_tokens=n, **small.ENDLESS).tokens for text, n in asked.items()]
    assert compiled_step(pipe)._traces == 1
    runtime.reload(pipe.model, tokenizer=small.tokenizer(), device="cpu")
    requests = [runtime.stream(text, max_tokens=n, **small.ENDLESS) for text, n in asked.items()]
    assert [request.result().tokens for request in requests] == alone
