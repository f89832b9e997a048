import itertools
import json
import os
import pickle
import shutil

import pytest

import nove
from nove import models
from tests.models.configs import LLAMA, example, scrambled


def chat_model(folder, end, **changes):
    models.save(scrambled(LLAMA | changes), folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": end}))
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


def snapshots(folder, save, monkeypatch):
    """Copies of the folder as a kill would leave it, after each rename or removal of `save`."""
    copies, numbers = [], itertools.count()

    def and_copy(function):
        def call(*args, **options):
            function(*args, **options)
            copies.append(shutil.copytree(folder, f"{folder}-{next(numbers)}"))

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
