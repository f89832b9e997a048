import json
import pickle
from pathlib import Path

import pytest

import nove
from nove.errors import ArgumentError, CorruptFileError, MismatchError
from nove.text import Pipeline, Runtime
from tests.models.configs import error
from tests.text import small
from tests.text.small import ENDLESS

GOLDEN = Path(__file__).parent / "golden" / "v1"
HELLO = [{"role": "user", "content": "the cat"}]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("phi", {"quant": "int8"}),
        ("phi", {"quant": "nf4", "quant_layers": 1}),
        ("phi", {"quant": "sf4", "dtype": nove.bfloat16}),
        ("llama", {"quant": "int8"}),
        ("llama", {"dtype": nove.float16}),
        ("gpt2", {}),
        ("rwkv", {"quant": "int8", "dtype": nove.bfloat16}),
    ],
    ids=str,
)
def test_a_prepared_file_gives_the_same_tokens(family, options, tmp_path, monkeypatch):
    first, second = Runtime(), Runtime()
    lora = [(small.adapter(tmp_path / "lora", 1, family), 0.5)] if family == "phi" else None
    first.reload(small.folder(tmp_path / "model", family), lora=lora, **options)
    path = first.save(tmp_path / "ready.safetensors")
    monkeypatch.delattr("nove.nn.modules.quantized.pack")  # so nothing is quantised again
    second.reload(path)
    assert second.info()[1:] == first.info()[1:]
    assert second.chat(HELLO, seed=1)[:3] == first.chat(HELLO, seed=1)[:3]
    tokens = first.generate("the", **ENDLESS).tokens
    assert Pipeline(path).generate("the", **ENDLESS).tokens == tokens


def test_states_embedded_in_the_file_are_found(tmp_path):
    runtime = Runtime()
    runtime.reload(small.folder(tmp_path / "model"))
    expected = runtime.generate("the cat sat", **ENDLESS).tokens
    states = {"cat": runtime.state("the cat"), "a.b/c": runtime.state("mat")}
    runtime.reload(tmp_path / "model", states=states, default_state="cat")
    runtime.save(tmp_path / "out")
    runtime.reload(tmp_path / "out")
    assert runtime.info().states == {name: state.id for name, state in states.items()}
    assert runtime.generate(" sat", **ENDLESS).tokens == expected
    pipe = Pipeline(tmp_path / "out", **ENDLESS)
    assert pipe.generate(" sat").tokens == expected
    session, answer = pipe.session(), runtime.chat(HELLO, **ENDLESS).tokens
    assert [pipe.chat(HELLO, session=each).tokens for each in (None, session, session)] == [
        answer
    ] * 3


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_an_adapter_on_every_layer_and_a_tied_head_is_blended_in(family, tmp_path):
    model, runtime = small.model(family), Runtime()
    nove.nn.lora.attach(model, "*", rank=2)
    for weight in model.store.select("*.lora_B").values():
        nove.nn.init.normal_(weight, std=0.05)
    adapter = nove.nn.lora.save(model, tmp_path / "adapter")
    runtime.reload(small.folder(tmp_path / "model", family), lora=adapter)
    session = Pipeline(runtime.save(tmp_path / "out"), device="cpu").session()
    logits = session.feed("the cat sat", all_logits=True)
    assert error(logits, small.logits_of(model, session.tokens)) < 1e-4


def test_refusals(tmp_path):
    runtime, model = Runtime(), small.model()
    runtime.reload(model, small.tokenizer(), quant="int8")
    path = runtime.save(tmp_path / "ready.safetensors")
    runtime.reload(path, quant="int8")
    for options in {"quant": "nf4"}, {"dtype": nove.float16}, {"lora": tmp_path}:
        with pytest.raises(ArgumentError, match=f"already prepared.*{next(iter(options))}"):
            runtime.reload(path, **options)
    whole = path.read_bytes()
    for place in 100, len(whole) // 2, -1, -20_000:
        data = bytearray(whole)
        data[place] ^= 1
        (tmp_path / "bad.safetensors").write_bytes(data)
        with pytest.raises(CorruptFileError):
            runtime.reload(tmp_path / "bad.safetensors")
    nove.nn.quantize(model, "int8")
    nove.nn.lora.attach(model, "*.q_proj")
    runtime.reload(model, small.tokenizer())
    with pytest.raises(MismatchError, match="Nothing was saved"):
        runtime.save(path)
    assert path.read_bytes() == whole


def test_a_model_with_a_replaced_layer_is_not_saved_as_another(tmp_path):
    model, runtime = small.model(), Runtime()
    model.model.layers[0].mlp.act_fn = nove.nn.ReLU()
    runtime.reload(model, small.tokenizer())
    with pytest.raises(MismatchError, match=r"act_fn is ReLU.*Nothing was saved"):
        runtime.save(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("family", ["phi", "rwkv"])
def test_files_of_version_1_open_and_go_on(family):
    expected = json.loads((GOLDEN / "tokens.json").read_text())[family]
    pipe = Pipeline(GOLDEN / f"{family}.safetensors", device="cpu", max_tokens=6, temperature=0)
    session = pipe.session(GOLDEN / f"{family}-session.safetensors")
    assert pipe.generate("c", session=session).tokens == expected["from the session"]
    assert pipe.chat(HELLO).tokens == expected["from the embedded state"]


def test_a_session_of_version_1_keeps_the_tuned_state_that_it_began_from(tmp_path):
    pipe = Pipeline(GOLDEN / "rwkv.safetensors", device="cpu")
    state = {"blocks.0.att.time_state": nove.arange(32.0).sin().view(2, 4, 4) * 3}
    nove.save(state, tmp_path / "tuned.safetensors")
    files = GOLDEN / "rwkv-tuned-session.safetensors", tmp_path / "tuned.safetensors"
    old, new = (nove.load(pipe.session(file).save(tmp_path))["tuned"] for file in files)
    assert old and old.keys() == new.keys()
    assert all(nove.allclose(old[name], new[name]) for name in old)


def test_a_checkpoint_is_not_overwritten(tmp_path):
    runtime, folder = Runtime(), small.folder(tmp_path)
    runtime.reload(folder, quant="int8")
    with pytest.raises(ArgumentError, match="weights would be lost"):
        runtime.save(folder)
    runtime.reload(folder)
    assert not runtime.info().quantized


def test_a_file_of_version_1_with_a_null_rope_theta_opens_with_its_state():
    out = Pipeline(GOLDEN / "null-theta.safetensors").generate([4], temperature=0, max_tokens=6)
    assert out.tokens == [1, 3, 7, 1, 3, 7]


def test_a_bfloat16_pipelines_model_that_version_1_pickled_opens():
    model, ids, expected = pickle.loads((GOLDEN / "bfloat16.pickle").read_bytes())
    assert nove.allclose(model(ids), expected, atol=1e-5)
    assert model.double()(ids).dtype is nove.float64


def test_a_4_bit_session_of_version_1_opens_with_absmax_scales():
    model, saved = small.model(), GOLDEN / "nf4-session.safetensors"
    for tensor in model.parameters():
        tensor.data.copy_((nove.arange(tensor.numel()) * 37 % 101 - 50).view(tensor.shape) / 128)
    options = {"device": "cpu", "quant": "nf4"}
    with pytest.raises(nove.MismatchError, match="absmax"):
        Pipeline(model, small.tokenizer(), **options).session(saved)
    pipe = Pipeline(model, small.tokenizer(), **options, quant_scales="absmax")
    assert pipe.session(saved).tokens == [4, 5, 6]
