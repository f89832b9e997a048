import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

import nove
from nove import models
from nove.models.tokenizers.tokenizer import tokenizer_files
from tests.models import configs
from tests.models.configs import BERT, LLAMA, example, scrambled
from tests.models.encoder_configs import VIT
from tests.store.models import bits
from tests.text import small

TOKENIZER_FILES = {1: "vocab.txt", 3: "merges.txt"}


def chat_model(folder, end, **changes):
    models.save(scrambled(LLAMA | changes), folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": end}))
    if isinstance(end, int) and end in TOKENIZER_FILES:
        (folder / TOKENIZER_FILES[end]).write_text("{}")
    return models.load(folder)


def test_the_generation_config_is_kept_though_its_folder_is_gone(tmp_path):
    model = chat_model(tmp_path / "base", [2, 3])
    shutil.rmtree(tmp_path / "base")
    saved = models.save(model, tmp_path / "tuned") / "generation_config.json"
    assert json.loads(saved.read_text()) == {"eos_token_id": [2, 3]}


def test_a_pickle_that_has_only_the_folder_finds_it_there(tmp_path):
    model = chat_model(tmp_path / "base", [2, 3])
    del model._generation_config
    saved = models.save(pickle.loads(pickle.dumps(model)), tmp_path / "tuned")
    assert json.loads((saved / "generation_config.json").read_text()) == {"eos_token_id": [2, 3]}


def test_a_loaded_model_unpickles_from_version_1s_name_for_its_folder(tmp_path):
    model = chat_model(tmp_path, 2)
    saved = pickle.dumps(model, 2)
    old = saved.replace(b"cnove.pickled\nRepository\n", b"cnove.models.repository\nRepository\n")
    assert old != saved
    assert pickle.loads(old).folder == model.folder


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_the_tokenizer_is_kept_though_its_folder_changes_or_is_the_destination(tmp_path):
    files = {path.name: path.read_bytes() for path in small.folder(tmp_path / "a").glob("tok*")}
    model, second = models.load(tmp_path / "a"), models.load(tmp_path / "a")
    models.save(model, tmp_path / "a", max_shard_size="40KB")
    assert files == {path.name: path.read_bytes() for path in (tmp_path / "a").glob("tok*")}
    shutil.rmtree(tmp_path / "a")
    assert files == {p.name: p.read_bytes() for p in models.save(second, tmp_path).glob("tok*")}


def test_an_earlier_models_files_go_and_the_users_stay(tmp_path):
    base, out = small.folder(tmp_path / "base"), tmp_path / "out"
    plain = models.load(base)
    (base / "chat_template.jinja").write_text("{{ messages }}")
    (base / "generation_config.json").write_text("{}")
    models.save(models.load(base), out, max_shard_size="40KB")
    (out / "logs").mkdir()
    for name in (users := {"README.md", "logs/config.json", "head.safetensors"}):
        (out / name).write_text(name)
    least = {"config.json", "model.safetensors", *users}
    assert names(models.save(plain, out)) == least | {"tokenizer.json", "tokenizer_config.json"}
    assert names(models.save(small.model(), out)) == least
    # A tokenizer that the user adds stays for a model of that family, and goes with the family.
    small.tokenizer().save(str(out / "tokenizer.json"))
    assert names(models.save(small.model(seed=1), out)) == least | {"tokenizer.json"}
    assert names(models.save(small.model("gpt2"), out)) == least


def test_a_template_that_the_user_adds_stays_with_its_tokenizer(tmp_path):
    model, out = models.load(small.folder(tmp_path / "base")), tmp_path / "out"
    (models.save(model, out) / "chat_template.jinja").write_text("{{ messages }}")
    assert models.load(models.save(model, out)).tokenizer.chat_template == "{{ messages }}"
    model.tokenizer = small.spaced_tokenizer()
    assert models.load(models.save(model, out)).tokenizer.chat_template is None


@pytest.mark.parametrize("place", ["out", "base"])
def test_a_tokenizer_that_the_user_has_saved_for_the_model_is_not_overwritten(place, tmp_path):
    model, file = models.load(small.folder(tmp_path / "base")), tmp_path / place / "tokenizer.json"
    file.parent.mkdir(exist_ok=True)
    file.write_text(own := small.spaced_tokenizer().to_str())
    for _ in range(2):
        models.save(model, file.parent)
        assert file.read_text() == own


@pytest.mark.parametrize("config", [configs.CLASSIFIER, configs.RESNET | {"num_classes": 3}])
def test_labels_come_from_the_config_or_are_assigned(config, tmp_path):
    model = models.load(models.save(models.build(config, labels=list("abc")), tmp_path))
    assert model.labels == ["a", "b", "c"] and models.load(tmp_path, num_classes=0).labels is None
    model.labels = ["x", "y", "z"]
    assert models.load(models.save(model, tmp_path)).labels == ["x", "y", "z"]
    model.labels = ["x"]
    with pytest.warns(UserWarning, match="1 names for 3 classes"):
        models.save(model, tmp_path)


def test_sentence_and_preprocessing_files_are_kept_while_they_fit(tmp_path):
    text, images = (models.save(models.build(c), tmp_path / c["model_type"]) for c in (BERT, VIT))
    (text / "1_Pooling").mkdir()
    (text / "1_Pooling/config.json").write_text('{"pooling_mode": "max"}')
    kinds = {"Transformer": "", "Pooling": "1_Pooling"}
    modules = [{"type": f"sentence_transformers.{k}", "path": path} for k, path in kinds.items()]
    (text / "modules.json").write_text(json.dumps(modules))
    (images / "preprocessor_config.json").write_text('{"size": 32}')
    encoder, classifier, vit = (
        models.load(text),
        models.load(text, num_classes=2),
        models.load(images),
    )
    for folder in text, images:
        shutil.rmtree(folder)
    out, ids = tmp_path / "out", example(BERT)
    assert nove.equal(models.load(models.save(encoder, out)).embed(ids), encoder(ids).amax(1))
    assert names(models.save(classifier, out)) == {"config.json", "model.safetensors"}
    assert not (out / "1_Pooling").exists()
    assert models.load(models.save(vit, out)).preprocess.size == (32, 32)


def test_a_url(tmp_path):
    pytest.importorskip("fsspec")
    model, url = models.load(small.folder(tmp_path)), f"memory://{tmp_path.name}"
    models.save(small.model("gpt2"), f"{url}/model", max_shard_size="40KB")
    for name in "model", "m.gguf":
        models.save(model, f"{url}/{name}")
        loaded = models.load(f"{url}/{name}")
        assert bits(loaded.store) == bits(model.store)
        assert loaded.tokenizer.encode("the cat") == model.tokenizer.encode("the cat")
    nove.nn.lora.attach(model, ["q_proj"], rank=2)
    nove.nn.lora.save(model, f"{url}/adapter")
    nove.nn.lora.load(loaded, f"{url}/adapter")
    assert bits(loaded.store) == bits(model.store)


def snapshots(folder, save, monkeypatch):
    """Copies of the folder as a kill would leave it, after each rename or removal of `save`."""
    copies, seen = [], []

    def and_copy(function):
        def call(*args, **options):
            function(*args, **options)
            files = (path for path in folder.iterdir() if not path.name.startswith(".nove-tmp"))
            if (state := {(path.name, path.stat().st_ino) for path in files}) not in seen:
                seen.append(state)
                copies.append(shutil.copytree(folder, Path(f"{folder}-{len(seen)}")))

        return call

    with monkeypatch.context() as patch:
        for name in "replace", "rename", "unlink":
            patch.setattr(os, name, and_copy(getattr(os, name)))
        save()
    return copies


@pytest.mark.parametrize(("before", "after"), [*itertools.product([None, "40KB"], repeat=2)])
def test_a_killed_save_leaves_the_old_model_or_the_new(before, after, tmp_path, monkeypatch):
    # The same shapes, so that a mixture would load without a word.
    both = [chat_model(tmp_path / f"{n}", n, rope_theta=10.0 * n) for n in (1, 2, 3)]
    ids, folder = example(LLAMA), models.save(both[0], tmp_path / "out", max_shard_size=before)

    def which(path):
        model = models.load(path)
        end = json.loads(model._generation_config)["eos_token_id"]
        assert nove.equal(model(ids), both[end - 1](ids))
        assert set(tokenizer_files(model)) == {TOKENIZER_FILES.get(end)} - {None}
        if (path / "config.json").exists():  # so other tools would open it
            plain = shutil.copytree(path, f"{path}-plain", ignore=shutil.ignore_patterns(".*"))
            other = models.load(plain)
            assert (other.config, other._repository.kept) == (model.config, model._repository.kept)
        return end

    def save(number, path):
        return lambda: models.save(both[number - 1], path, max_shard_size=after)

    killed = snapshots(folder, save(2, folder), monkeypatch)
    found = list(map(which, killed))
    assert (found, set(found)) == (sorted(found), {1, 2})
    assert not list(folder.glob(".nove-save*"))
    torn = killed[found.index(2)]  # the new weights beside the old config
    found = list(map(which, snapshots(torn, save(3, torn), monkeypatch)))
    assert (found, set(found)) == (sorted(found), {2, 3})


def test_a_config_that_is_edited_back_after_a_save_is_read(tmp_path):
    old = (models.save(scrambled(LLAMA), tmp_path) / "config.json").read_bytes()
    models.save(scrambled(LLAMA | {"rope_theta": 5.0}), tmp_path)
    (tmp_path / "config.json").write_bytes(old)
    assert "rope_theta" not in models.load(tmp_path).config
