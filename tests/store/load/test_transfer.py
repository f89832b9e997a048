import re

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import nove
from nove import nn
from tests.store.models import bits, classifier, store_of, tied


def two_files(saved, folder):
    return [saved["encoder"].save(folder), saved["head"].save(folder)]


def npz(saved, folder):
    np.savez(folder / "w.npz", **{k: v.numpy(force=True) for k, v in saved.state_dict().items()})
    with np.load(folder / "w.npz") as archive:
        return dict(archive)


SOURCES = {
    "file": lambda saved, folder: saved.save(folder),
    "index": lambda saved, folder: saved.save(folder, 50),
    "folder": lambda saved, folder: saved.save(folder / "any.safetensors", 50).parent,
    "files": two_files,
    "store": lambda saved, folder: saved,
    "dict": lambda saved, folder: saved.state_dict(),
    "arrays": npz,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source(tmp_path, device, kind):
    saved, store = classifier(device=device), classifier(device=device)
    source = SOURCES[kind](saved, tmp_path)
    store.transfer(source)
    assert bits(store) == bits(saved)
    for prefix in ["encoder", "model.encoder."] if kind in ("file", "store") else ["encoder"]:
        encoder = classifier()["encoder"]
        encoder.transfer(source, prefix=prefix)
        assert bits(encoder) == bits(saved["encoder"])


def follow_advice(store, source, **options):
    """Fail a transfer, and then make the one that its error suggests."""
    before = bits(store)
    with pytest.raises(nove.MismatchError) as caught:
        store.transfer(source, **options)
    assert bits(store) == before
    part, arguments = re.search(
        r"use (store\S+\.)?transfer\(\.\.\.(.*)\)", str(caught.value)
    ).groups()
    return eval(f"{part or 'store.'}transfer(source{arguments})")


@pytest.mark.parametrize("wrapper", ["module", "_orig_mod.module"])
def test_a_prefix_is_suggested_even_when_not_strict(wrapper):
    saved, store = classifier(), classifier()
    source = {f"{wrapper}.{name}": tensor for name, tensor in saved.state_dict().items()}
    follow_advice(store, source, strict=False)
    assert bits(store) == bits(saved)


def test_the_part_that_a_backbone_fits_is_suggested(tmp_path):
    saved, store = classifier(), classifier()
    follow_advice(store, saved["encoder"].save(tmp_path))
    assert bits(store["encoder"]) == bits(saved["encoder"])


@pytest.mark.parametrize("wrong", ["head.weights", "module.head.weight"])
def test_a_renaming_is_suggested(wrong):
    saved, store = classifier(), classifier()
    source = saved.state_dict()
    source[wrong] = source.pop("head.weight")
    follow_advice(store, source)
    assert bits(store) == bits(saved)


def test_a_transposition_is_suggested(device):
    saved, store = classifier(), classifier(device=device)
    follow_advice(store, {**saved.state_dict(), "head.weight": saved["head.weight"].T})
    assert bits(store) == bits(saved)


def test_skip_is_suggested_and_the_new_head_keeps_its_values(tmp_path):
    saved, store = classifier(10), classifier(3)
    head = bits(store["head"])
    report = follow_advice(store, saved.save(tmp_path), strict=False)
    assert (bits(store["head"]), bits(store["encoder"])) == (head, bits(saved["encoder"]))
    assert "skipped        2  head.weight, head.bias" in str(report)


def test_no_broadcast():
    with pytest.raises(nove.MismatchError, match=r"\(1, 4\), store \(32, 4\)"):
        store_of({"w": nove.zeros(32, 4)}).transfer({"w": nove.ones(1, 4)}, strict=False)


def test_skip_matches_whole_segments():
    source = {"h.0.attn.bias": nove.ones(1), "h.0.attn.c_attn.bias": nove.ones(2)}
    report = store_of({"h.0.attn.c_attn.bias": nove.zeros(2)}).transfer(source, skip="*.attn.bias")
    assert (report.loaded, report.skipped) == (["h.0.attn.c_attn.bias"], ["h.0.attn.bias"])


def test_not_strict_reports():
    report = classifier().transfer({"head.bias": np.ones(3), "step": 5}, strict=False)
    assert (report.loaded, report.cast, report.unexpected) == (["head.bias"],) * 2 + (["step"],)
    assert len(report.missing) == 4


def test_rename_applies_in_order_and_convert_cannot_harm_the_source():
    source, store = {"gamma": nove.ones(2)}, store_of({"norm.weight": nove.zeros(2)})
    rename = {"gamma": "weight", "^weight": "norm.weight"}
    store.transfer(source, rename=rename, convert={"norm": lambda w: w.mul_(3)})
    assert (store["norm.weight"].tolist(), source["gamma"].tolist()) == ([3, 3], [1, 1])


def test_a_store_can_swap_its_own_tensors():
    store = store_of({"a": nove.zeros(2), "b": nove.ones(2)})
    store.transfer(store, rename={"a": "b", "b": "a"}.get)
    assert (store["a"].tolist(), store["b"].tolist()) == ([1, 1], [0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"embed": "head"}, "strict": False}, "both 'embed.weight' and 'head.weight'"),
        ({"rename": {"(": ""}}, "regex"),
        ({"rename": lambda name: None}, "use skip"),
        ({"skip": "head"}, "tied"),
        ({"skip": "*"}, "Nothing was loaded"),
        ({"skip": "haed"}, "Did you mean 'head'"),
        ({"prefix": "emb"}, "no key under"),
        ({"convert": {"nothing": abs}}, "matches nothing"),
        ({"convert": {"*.weight": lambda w: None}}, "no tensor"),
        ({"hook": 3}, "hook"),
    ],
)
def test_refusals_change_nothing(options, message):
    store = tied()
    before = bits(store)
    with pytest.raises(nove.errors.NoveError, match=message):
        store.transfer(tied(), **options)
    assert bits(store) == before


def test_only_what_is_needed_is_read(tmp_path):
    saved, store = classifier(), classifier()
    path = saved.save(tmp_path)
    head = bits(saved)["head.weight"][2]
    path.write_bytes(path.read_bytes().replace(head, bytes(len(head))))
    store.transfer(path, skip="head")
    with pytest.raises(nove.CorruptFileError, match=r"head\.weight"):
        store.transfer(path)
    save_file({"head.bias": np.ones(3, "f"), "phase": np.ones(2, ml_dtypes.float8_e8m0fnu)}, path)
    assert store.transfer(path, strict=False).unexpected == ["phase"]
    with pytest.raises(nove.StoreError, match="no dtype for 'phase'"):
        nove.load(path)


def test_ambiguous_sources_are_refused(tmp_path):
    files = two_files(classifier(), tmp_path)
    with pytest.raises(nove.StoreError, match="name one file"):
        classifier().transfer(tmp_path)
    with pytest.raises(nove.StoreError, match="is in both"):
        classifier().transfer([files[0], *files])


def test_a_frozen_backbone_keeps_its_statistics():
    trained = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    model = nn.ModuleDict({"backbone": nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))})
    model.head = nn.Linear(4, 2)
    model.backbone.store.transfer(trained.store)
    model.store.freeze("backbone")
    model.head(model.backbone(nove.randn(8, 3))).sum().backward()
    nove.optim.SGD(model.parameters(), lr=1).step()
    assert bits(model.backbone.store) == bits(trained.store)
