import json
import re
import shutil

import numpy as np
import pytest

import nove
from nove import models, nn
from nove.errors import ArgumentError, DTypeError
from nove.models.base import Model
from tests.models import configs
from tests.models.configs import BERT, GPT2, LLAMA, PHI, RESNET, example, scrambled


def publish(folder, config, edit=lambda tensors: tensors):
    """A model, saved in `folder` with its tensors as `edit` leaves them."""
    model = scrambled(config)
    file = models.save(model, folder) / "model.safetensors"
    nove.save(edit(nove.load(file)), file)
    return model


def assert_same(one, other):
    ours, theirs = one.state_dict(), other.state_dict()
    assert list(ours) == list(theirs)
    assert [name for name in ours if not nove.equal(ours[name].cpu(), theirs[name].cpu())] == []


@pytest.mark.parametrize("config", configs.ALL.values(), ids=configs.ALL)
@pytest.mark.parametrize("max_shard_size", [None, "20KB"])
def test_a_saved_model_loads_with_no_random_draw(config, max_shard_size, tmp_path, device):
    model = scrambled(config)
    models.save(model, tmp_path, max_shard_size=max_shard_size)
    nove.manual_seed(1)
    expected = nove.rand(1)
    nove.manual_seed(1)
    loaded = models.load(str(tmp_path), device=device)
    assert nove.equal(nove.rand(1), expected)
    assert_same(loaded, model)
    assert isinstance(loaded, Model)
    assert (loaded.training, loaded.folder) == (False, tmp_path)
    assert {param.device.type for param in loaded.parameters()} == {device}
    assert len(list(loaded.parameters())) == len(list(model.parameters()))
    assert sorted(loaded.report.loaded) == sorted(model.state_dict())


def test_gpt2_with_no_prefix_and_left_over_masks(tmp_path):
    def as_first_published(tensors):
        del tensors["lm_head.weight"]
        assert tensors["transformer.h.0.attn.c_attn.weight"].shape == (32, 96)
        bare = {key.removeprefix("transformer."): value for key, value in tensors.items()}
        return bare | {"h.0.attn.bias": nove.ones(1, 1, 16, 16)}

    model = publish(tmp_path, GPT2, as_first_published)
    loaded = models.load(tmp_path)
    assert_same(loaded, model)
    assert loaded.report.skipped == ["transformer.h.0.attn.bias"]


def test_a_models_own_weights_are_not_transposed(tmp_path):
    model = scrambled(GPT2)
    assert_same(models.build(GPT2, model.state_dict()), model)
    assert_same(models.build(GPT2, model.store.save(tmp_path)), model)


@pytest.mark.parametrize("config", [GPT2, BERT, RESNET])
def test_the_prefixes_of_pytorchs_wrappers_are_dropped(config, tmp_path):
    def wrapped(tensors):
        return {f"module._orig_mod.{key}": value for key, value in tensors.items()}

    model = publish(tmp_path, config, wrapped)
    assert_same(models.load(tmp_path), model)


def test_bert_with_a_prefix_old_names_and_a_pretraining_head(tmp_path):
    def as_first_published(tensors):
        old = {"Norm.weight": "Norm.gamma", "Norm.bias": "Norm.beta"}
        return {"cls.predictions.bias": nove.zeros(50)} | {
            "bert." + re.sub(r"Norm\..*", lambda found: old[found[0]], key): value
            for key, value in tensors.items()
        }

    model = publish(tmp_path, BERT, as_first_published)
    loaded = models.load(tmp_path)
    assert_same(loaded, model)
    assert loaded.report.skipped == ["cls.predictions.bias"]
    assert_same(models.load(tmp_path, num_classes=4).bert, model)


def test_what_a_file_lacks_is_drawn_and_reported(tmp_path):
    publish(tmp_path, BERT, lambda tensors: {k: v for k, v in tensors.items() if "pool" not in k})
    model = models.load(tmp_path, num_classes=4)
    layers = "bert.pooler.dense", "classifier"
    assert model.report.missing == [f"{at}.{name}" for at in layers for name in ("weight", "bias")]
    assert all(0.02 < model.store[name].abs().max() < 0.18 for name in model.report.missing)


@pytest.mark.parametrize(("config", "head"), [(RESNET, "fc"), (configs.CLASSIFIER, "classifier")])
def test_a_new_head_is_saved_with_its_size(config, head, tmp_path):
    old, x = publish(tmp_path, config), example(config)
    model = models.load(tmp_path, num_classes=np.int64(5))
    assert model.report.skipped == [f"{head}.weight", f"{head}.bias"]
    assert nove.equal(model.forward_features(x), old.forward_features(x))
    assert model(x).shape == (3, 5)
    assert_same(models.load(models.save(model, tmp_path / "five")), model)
    setattr(model, head, nn.Linear(getattr(model, head).in_features, 2))
    assert_same(models.load(models.save(model, tmp_path / "two")), model)
    assert not any(head in name for name in models.load(tmp_path, num_classes=0).state_dict())


def test_a_classifier_keeps_its_problem_type(tmp_path):
    config = configs.CLASSIFIER | {"problem_type": "multi_label_classification"}
    saved = models.load(models.save(models.build(config), tmp_path)).config
    assert saved["problem_type"] == config["problem_type"]


def test_bfloat16_is_widened_unless_asked_for(tmp_path):
    model = scrambled(LLAMA).bfloat16()
    models.save(model, tmp_path)
    assert_same(models.load(tmp_path, dtype=nove.bfloat16), model)
    wide = models.load(tmp_path)
    assert wide.report.cast == wide.report.loaded
    assert_same(wide, model.float())


def test_weights_that_do_not_fit_are_named(tmp_path):
    publish(tmp_path, LLAMA, lambda tensors: tensors | {"model.extra": nove.ones(1)})
    with pytest.raises(nove.MismatchError, match=r"model\.extra"):
        models.load(tmp_path)
    publish(tmp_path, PHI, lambda tensors: {k: v for k, v in tensors.items() if "lm_" not in k})
    with pytest.raises(nove.MismatchError, match=r"lm_head\.weight"):
        models.load(tmp_path)


@pytest.mark.parametrize(
    ("config", "option", "value"),
    [
        (BERT, "model_type", "electra"),
        (BERT, "position_embedding_type", "relative_key"),
        (BERT, "is_decoder", True),
        (BERT, "pruned_heads", {"0": [1]}),
        (BERT, "architectures", ["BertForMultipleChoice"]),
        (BERT, "num_attention_heads", 5),
        (BERT, "hidden_size", "32"),
        (GPT2, "add_cross_attention", True),
        (GPT2, "activation_function", "mish"),
        (GPT2, "n_layer", 10**9),
        (GPT2, "hidden_size", 64),
        (LLAMA, "quantization_config", {"bits": 4}),
        (LLAMA, "architectures", ["LlamaForQuestionAnswering"]),
        (LLAMA, "rope_scaling", {"type": "proportional", "factor": 2}),
        (LLAMA, "rope_interleaved", True),
        (LLAMA, "partial_rotary_factor", 0.5),
        (LLAMA, "rope_theta", None),
        (LLAMA, "rope_parameters", {"rope_theta": None}),
        (LLAMA, "rope_parameters", {"full_attention": {"rope_theta": 5.0}}),
        (RESNET, "model_args", {"global_pool": "max"}),
        (RESNET, "model_args", {"global_pool": ""}),
        (RESNET, "model_args", {"drop_path_rate": 0.1}),
        (PHI, "resid_pdrop", 2),
        (RESNET, "architecture", "resnet50d"),
        (RESNET, "global_pool", "max"),
        (RESNET, "model_args", {"stem_type": "deep"}),
    ],
)
def test_an_unsupported_option_is_refused_by_name(config, option, value):
    with pytest.raises(ArgumentError, match=option):
        models.build(config | {option: value})


def test_bad_arguments():
    with pytest.raises(ArgumentError, match="num_classes"):
        models.build(RESNET, num_classes=-1)
    with pytest.raises(DTypeError, match="dtype"):
        models.build(RESNET, dtype=nove.int8)


def test_a_folders_code_is_not_run(tmp_path):
    model = publish(tmp_path, LLAMA)
    (tmp_path / "custom.py").write_text("raise SystemExit('it ran')")
    config = LLAMA | {"auto_map": {"AutoModelForCausalLM": "custom.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")
    assert_same(models.load(tmp_path), model)


@pytest.mark.parametrize("text", ["{", "[]", '{"a":' * 300 + "1" + "}" * 300, "[" * 100_000])
def test_a_damaged_config_is_named(text, tmp_path):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(nove.CorruptFileError, match=r"config\.json"):
        models.load(tmp_path)


def test_what_is_not_a_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        models.load(str(tmp_path / "absent"))
    with pytest.raises(FileNotFoundError, match=r"no config\.json"):
        models.load(tmp_path)
    (tmp_path / "adapter_config.json").touch()
    with pytest.raises(FileNotFoundError, match=r"nn\.lora\.load"):
        models.load(tmp_path)
    publish(tmp_path, GPT2)
    with pytest.raises(NotADirectoryError, match="Give the folder"):
        models.load(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"none of model\.safetensors.*pytorch_model\.bin"):
        models.load(tmp_path)


def test_only_the_needed_files_of_one_commit_are_downloaded(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    remote, cached, revisions = tmp_path / "remote", tmp_path / "commit", []
    model = scrambled(LLAMA)
    needed = {path.name for path in models.save(model, remote, max_shard_size="20KB").iterdir()}
    (remote / "pytorch_model.bin").touch()
    cached.mkdir()

    def download(name, file, revision):
        revisions.append(revision)
        if not (remote / file).exists():
            raise hub.errors.EntryNotFoundError(file)
        return shutil.copy(remote / file, cached)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert_same(models.load("someone/model", revision="v1"), model)
    assert {path.name for path in cached.iterdir()} == needed
    assert (revisions[0], set(revisions[1:])) == ("v1", {"commit"})


def test_a_model_that_its_config_does_not_describe_is_not_saved(tmp_path):
    model = models.build(LLAMA)
    model.model.layers[0].self_attn.q_proj.extra = nn.Linear(2, 2)
    with pytest.raises(nove.MismatchError, match=r"q_proj\.extra\.weight"):
        models.save(model, tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "layer"),
    [("maxpool", nn.Identity()), ("conv1", nn.Conv2d(3, 64, 7, stride=1, padding=3, bias=False))],
)
def test_a_model_that_would_load_as_another_is_not_saved(name, layer, tmp_path):
    model = models.build(RESNET)
    setattr(model, name, layer)
    with pytest.raises(nove.MismatchError, match=f"{name} is {type(layer).__name__}"):
        models.save(model, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_data_parallel_model_is_saved(tmp_path):
    model = models.build(PHI)
    wrapped = nn.parallel.DistributedDataParallel(model)
    assert_same(models.load(models.save(wrapped, tmp_path)), model)


def test_an_untied_head_is_saved_as_one(tmp_path):
    model = models.build(LLAMA)
    model.lm_head = nn.Linear(32, configs.TOKENS, bias=False)
    assert_same(models.load(models.save(model, tmp_path)), model)


@pytest.mark.parametrize("key", ["type", "rope_type"])
def test_an_unknown_rotary_scaling_is_named_as_the_config_spells_it(key):
    with pytest.raises(ValueError, match=f"has {key}='proportional'"):
        models.build(LLAMA | {"rope_scaling": {key: "proportional", "factor": 2}})


def test_a_resnet_with_the_model_args_that_timm_writes():
    model = scrambled(RESNET)
    args = RESNET["model_args"] | {"in_chans": 3, "num_classes": 7, "global_pool": "avg"}
    loaded, x = models.build(RESNET | {"model_args": args}, model.state_dict()), example(RESNET)
    assert nove.equal(loaded.eval()(x), model(x))


def test_the_original_context_at_the_top_level_comes_first():
    name, yarn = "original_max_position_embeddings", {"type": "yarn", "factor": 4.0}
    model, ids = scrambled(LLAMA | {"rope_scaling": yarn | {name: 8}}), example(LLAMA)
    both = models.build(LLAMA | {"rope_scaling": yarn | {name: 4096}, name: 8}, model.state_dict())
    assert nove.equal(both(ids), model(ids))
