"""The files that RWKV's users have: converted models, LoRAs and tuned states."""

import importlib

import pytest
from safetensors.numpy import save_file

import nove
from nove import MismatchError, models
from nove.errors import ArgumentError
from nove.text import Pipeline, Runtime
from tests.models.configs import error
from tests.text import small

RANKS = {"mix_rank": 2, "decay_rank": 4, "erase_rank": 4, "value_rank": 4, "gate_rank": 32}
NAMES = {"time_faaaa": "time_first", "time_maa": "time_mix", "lora_A": "lora.0", "lora_B": "lora.1"}
TRANSPOSED = "w1", "w2", "a1", "a2", "g1", "g2", "v1", "v2", "time_state", "lora.0"
PROMPT = "the cat sat"


def rwkv(version, **changes):
    """Its weights are exact in float16, so that converting them loses nothing."""
    return small.model("rwkv", version=version, **RANKS | changes).half().float()


def published(tensors, path):
    save_file({name: x.detach().contiguous().numpy() for name, x in tensors.items()}, path)
    return path


def converted(tensors, path):
    """What web-rwkv's converter makes of these tensors."""
    result = {}
    for name, x in tensors.items():
        for old, new in NAMES.items():
            name = name.replace(old, new)
        result[name] = (x.mT if name.endswith(TRANSPOSED) else x).half()
    return published(result, path)


def noise(*shape):
    return (0.3 * nove.randn(shape)).half().float()


def tuned(size=16):
    return {f"blocks.{n}.att.time_state": noise(2, size, size) for n in range(2)}


def assert_same_weights(found, expected):
    found = found.state_dict()
    assert list(found) == list(expected)
    assert all(found[name].allclose(expected[name], atol=1e-6) for name in expected)


@pytest.mark.parametrize("time_state", [False, True])
@pytest.mark.parametrize("version", [4, 5, 6, 7])
def test_a_converted_model_loads_as_the_published_one(version, time_state, tmp_path):
    model = rwkv(version, time_state=time_state)
    file = converted(model.state_dict(), tmp_path / "model.st")
    for loaded in models.load(file), models.build(model.config, file):
        assert_same_weights(loaded, model.state_dict())


def test_a_model_of_only_square_factors_has_to_be_told_its_layout(tmp_path):
    weights = rwkv(7, decay_rank=32, erase_rank=32, value_rank=32).state_dict()
    file = converted(weights, tmp_path / "model.safetensors")
    with pytest.raises(MismatchError, match='layout="web-rwkv" or "published"'):
        models.load(file)
    with pytest.raises(ArgumentError, match="layout must be"):
        models.load(file, layout="web")
    assert_same_weights(models.load(file, layout="web-rwkv"), weights)
    assert_same_weights(models.load(published(weights, file)), weights)


def test_a_state_file_joins_a_model_of_either_layout(tmp_path):
    model, state = rwkv(6), tuned()
    config = model.config | {"time_state": True}
    expected = models.build(config, model.state_dict() | state).state_dict()
    for write in published, converted:
        file = write(model.state_dict(), tmp_path / "model.safetensors")
        plain, web = published(state, tmp_path / "a"), converted(state, tmp_path / "b")
        assert_same_weights(models.build(config, [file, plain]), expected)
        with pytest.raises(MismatchError, match="cannot tell"):
            models.build(config, [file, web])
        assert_same_weights(models.build(config, [file, web], layout="web-rwkv"), expected)


@pytest.mark.parametrize("version", [5, 6, 7])
def test_a_tuned_state_is_where_requests_start(version, tmp_path):
    model, state, runtime = rwkv(version), tuned(), Runtime()
    joined = models.build(model.config | {"time_state": True}, model.state_dict() | state)
    expected, untuned = (
        small.logits_of(each, small.tokenizer().encode(PROMPT).ids)[-1] for each in (joined, model)
    )
    assert error(untuned, expected) > 1e-2

    def logits(start):
        return nove.tensor(runtime.state(PROMPT, state=start)._logits)

    plain, web = published(state, tmp_path / "a.safetensors"), converted(state, tmp_path / "b.st")
    with pytest.raises(MismatchError, match='state_layout="web-rwkv"'):
        runtime.reload(model, small.tokenizer(), states={"web": web})
    runtime.reload(model, small.tokenizer(), states={"plain": plain})
    found = [logits("plain"), logits(str(plain))]
    options = {"states": {"web": web}, "default_state": "web", "state_layout": "web-rwkv"}
    runtime.reload(model, small.tokenizer(), **options)
    found += [logits(None), logits(str(web))]
    runtime.reload(runtime.save(tmp_path / "ready.safetensors"))
    assert all(error(each, expected) < 1e-4 for each in [*found, logits("web")])
    assert error(logits(""), untuned) < 1e-4


def test_a_chat_that_begins_again_begins_from_the_tuned_state(tmp_path):
    pipe = Pipeline(rwkv(7), small.tokenizer(), chat_template=small.TEMPLATE, max_tokens=2)
    file = published(tuned(), tmp_path / "state.safetensors")
    used, fresh = pipe.session(file), pipe.session(file)
    pipe.chat([{"role": "user", "content": "the mat"}], session=used)
    used = pipe.session(used.save(tmp_path / "session.safetensors"))
    for session in used, fresh:
        pipe.chat([{"role": "user", "content": "the cat"}], session=session, **small.ENDLESS)
    assert error(used.feed("a"), fresh.feed("a")) < 1e-5


@pytest.mark.parametrize(
    ("version", "tensors", "message"),
    [
        (4, tuned, "only RWKV 5, 6 and 7"),
        (7, lambda: tuned(8), r"shape \(2, 16, 16\)"),
        (7, lambda: dict([tuned().popitem()]), r"blocks\.0\.att\.time_state"),
        (7, lambda: tuned() | {"blocks.0.att.ts_state": noise(32)}, "ts_state"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(version, tensors, message, tmp_path):
    states = {"a": published(tensors(), tmp_path / "state.safetensors")}
    with pytest.raises(MismatchError, match=message):
        Runtime().reload(rwkv(version), small.tokenizer(), states=states)


def lora_for(weights, *whole):
    tensors = {name: weights[name] + 0.125 for name in whole}
    for layer in "blocks.0.att.key", "blocks.1.ffn.value":
        rows, columns = weights[f"{layer}.weight"].shape
        tensors |= {f"{layer}.lora_A": noise(4, columns), f"{layer}.lora_B": noise(rows, 4)}
    return {name: x.half().float() for name, x in tensors.items()}


def merged(weights, lora, alpha):
    weights = {name: lora.get(name, x) for name, x in weights.items()}
    for layer in (name.removesuffix(".lora_A") for name in lora if name.endswith("_A")):
        update = lora[f"{layer}.lora_B"] @ lora[f"{layer}.lora_A"] * (alpha / 4)
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + update
    return weights


@pytest.mark.parametrize("write", [published, converted])
@pytest.mark.parametrize(
    ("version", "vector"), [(4, "time_first"), (5, "time_faaaa"), (6, "time_maa_k"), (7, "k_k")]
)
def test_loras_blend_in_order_with_their_factors(version, vector, write, tmp_path):
    model, tokenizer = rwkv(version), small.tokenizer()
    weights = model.store.snapshot()
    one, two = lora_for(weights, f"blocks.1.att.{vector}", "ln_out.bias"), lora_for(weights)
    loras = [(write(one, tmp_path / "one"), 8), (write(two, tmp_path / "two"), -0.5)]
    file = converted(weights, tmp_path / "model.st")
    for source in model, file:
        found = Pipeline(source, tokenizer, lora=loras).model
        assert_same_weights(found, merged(merged(weights, one, 8), two, -0.5))
    assert_same_weights(model, weights)
    quantised = Pipeline(file, tokenizer, lora=loras, quant="int8").model
    assert_same_weights(quantised, Pipeline(found, tokenizer, quant="int8").model.state_dict())


def test_whole_matrices_replace_as_in_training_and_add_as_in_web_rwkv(tmp_path):
    model, names = rwkv(6), ("blocks.0.att.time_maa_w1", "blocks.0.att.gate.weight")
    weights, tokenizer = model.state_dict(), small.tokenizer()
    lora = lora_for(weights, *names)
    found = Pipeline(model, tokenizer, lora=[(published(lora, tmp_path / "a"), 2)]).model
    assert_same_weights(found, expected := merged(weights, lora, 2))
    with pytest.warns(UserWarning, match="trained copies"):
        found = Pipeline(model, tokenizer, lora=[(converted(lora, tmp_path / "b"), 2)]).model
    added = {name: weights[name] + n * lora[name] for n, name in enumerate(names, 1)}
    assert_same_weights(found, expected | added)


def test_a_lora_needs_its_alpha_and_its_own_model(tmp_path):
    model, tokenizer = rwkv(7), small.tokenizer()
    lora = lora_for(model.state_dict())
    with pytest.raises(ArgumentError, match="does not record its alpha"):
        Pipeline(model, tokenizer, lora=converted(lora, tmp_path / "a"))
    odd = [
        lora | {"blocks.0.att.key.lora_A": noise(4, 31)},
        lora | {"blocks.2.ln1.bias": noise(32)},
        lora | {"blocks.0.att.value.lora_B": noise(32, 4)},
    ]
    for tensors in odd:
        with pytest.raises(MismatchError, match="does not fit this RWKV-7"):
            Pipeline(model, tokenizer, lora=[(converted(tensors, tmp_path / "a"), 1)])


@pytest.mark.parity
@pytest.mark.filterwarnings("ignore:.torch.jit.script:DeprecationWarning")
@pytest.mark.parametrize("version", [5, 6, 7])
def test_pth_files_give_the_logits_of_the_rwkv_package(version, tmp_path, monkeypatch):
    import torch

    def pth(tensors, name):
        tensors = {key: torch.tensor(x.numpy()).half() for key, x in tensors.items()}
        torch.save(tensors, tmp_path / name)
        return tmp_path / name

    for name, value in ("JIT", 0), ("CUDA", 0), ("V7", int(version == 7)):
        monkeypatch.setenv(f"RWKV_{name}_ON", str(value))
    package = importlib.reload(importlib.import_module("rwkv.model"))
    weights, state = rwkv(version, hidden_size=128, head_size=64).state_dict(), tuned(64)
    lora, runtime = lora_for(weights, "ln_out.bias"), Runtime()
    options = {"lora": [(pth(lora, "lora.pth"), 0.5)], "states": {"a": pth(state, "state.pth")}}
    runtime.reload(pth(weights, "model.pth"), small.tokenizer(), **options)
    found = runtime.state(PROMPT, state="a")

    whole = {name: torch.tensor(x.numpy()) for name, x in merged(weights, lora, 0.5).items()}
    torch.save(whole, tmp_path / "merged.pth")
    # The package has a row for each key feature before version 7, and then for each value feature.
    memories = [torch.tensor((x if version == 7 else x.mT).numpy()) for x in state.values()]
    start = [x for memory in memories for x in (torch.zeros(128), memory, torch.zeros(128))]
    expected = package.RWKV(str(tmp_path / "merged"), "cpu fp32").forward(found.tokens, start)[0]
    assert error(nove.tensor(found._logits), nove.tensor(expected.numpy())) < 1e-4
