import pytest

import nove
from nove import nn
from tests.store.models import bits
from tests.text import small


def test_dtype_and_shards_keep_ties_and_integers(command, model, tmp_path):
    source, out = model.store.save(tmp_path), tmp_path / "out"
    assert command("convert", source, out, "--dtype", "bfloat16", "--max-shard-size", "40")[0] == 0
    expected = model[0].weight.bfloat16().float()
    report = model.store.load(out)
    assert set(report.loaded) - set(report.cast) == {"1.num_batches_tracked"}
    assert model[2].weight.equal(expected)
    assert len(list(out.glob("*-of-*"))) > 1


def test_prefixes_and_a_tie_whose_first_name_is_dropped(command, model, tmp_path):
    source, out = model.store.save(tmp_path), tmp_path / "head.safetensors"
    _, text = command("convert", source, out, "--strip-prefix", "model.2", "--add-prefix", "fc.")
    assert "2 of 8 tensors" in text
    assert nove.load(out)["fc.weight"].equal(model[0].weight)


def test_refusals_write_nothing(command, model, tmp_path):
    model[2].bias.data[0] = 1e6
    source, out = model.store.save(tmp_path), tmp_path / "out"
    original = source.read_bytes()
    for arguments, message in [
        ([out, "--dtype", "float16"], "too large for float16"),
        ([out, "--strip-prefix", "module"], "begin with model"),
        ([source], "--force"),
    ]:
        code, text = command("convert", source, *arguments)
        assert code == 2
        assert message in text
    assert (source.read_bytes(), out.exists()) == (original, False)


def test_damage_is_not_given_new_checksums(command, model, tmp_path):
    source = model.store.save(tmp_path)
    source.write_bytes(source.read_bytes()[:-4] + b"junk")
    assert "wrong checksum" in command("convert", source, tmp_path / "out")[1]


def test_converting_in_place(command, model, tmp_path):
    source = model.store.save(tmp_path)
    assert command("convert", source, source, "--dtype", "float64", "--force")[0] == 0
    assert nove.load(source)["model.0.weight"].equal(model[0].weight.double())


def test_another_formats_name_does_not_become_a_folder(command, run_folder):
    assert command("convert", run_folder, run_folder / "model.pt")[0] == 2
    assert not (run_folder / "model.pt").exists()


def attention(**widths):
    layers = nn.ModuleDict({name: nn.Linear(4, width) for name, width in widths.items()})
    return nn.ModuleDict({"attn": layers})


def test_splitting_in_proportion_and_joining_again(command, tmp_path):
    fused, apart = attention(qkv=12, out=4), attention(q=8, k=2, v=2, out=4)
    source, out, again = fused.store.save(tmp_path), tmp_path / "out", tmp_path / "again"
    _, text = command("convert", source, out, "--split", "*.qkv -> *.q:4, *.k:1, *.v:1")
    assert "4 of 4 tensors as 8" in text
    apart.store.transfer(out)
    assert apart.attn.k.weight.equal(fused.attn.qkv.weight[8:10])
    assert apart.attn.v.bias.equal(fused.attn.qkv.bias[10:])
    rules = "--join", "*.k, *.v -> *.kv", "--join", "*.q, *.kv -> *.qkv"
    assert command("convert", out, again, *rules)[0] == 0
    assert bits(nove.load(again / source.name)) == bits(nove.load(source))


def test_splitting_the_last_dimension_between_the_prefixes(command, tmp_path):
    saved = {"net.ab.weight": nove.randn(3, 4), "net.ab.bias": nove.randn(4)}
    nove.save(saved, source := tmp_path / "a.safetensors")
    options = "--strip-prefix", "net", "--add-prefix", "m", "--dim", -1, "--split", "ab -> a, b"
    assert command("convert", source, out := tmp_path / "b.safetensors", *options)[0] == 0
    assert nove.load(out)["m.b.weight"].equal(saved["net.ab.weight"][:, 2:])
    assert nove.load(out)["m.a.bias"].equal(saved["net.ab.bias"][:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--split", "*.qkv -> *.q:3, *.k:2"], "proportions 3:2"),
        (["--split", "*.qkv -> *.q:3, *.k"], "share to each"),
        (["--split", "*.qkv -> *.q, *.k", "--dim", 1], "no dimension 1"),
        (["--split", "*.qkv -> *.q, *.out"], "there already"),
        (["--split", "*.qvk -> *.q, *.k"], "matches nothing"),
        (["--split", "*.qkv"], "must be like"),
        (["--join", "*.qkv -> *.q, *.k"], "one name on the right"),
        (["--join", "*.qkv, *.gate -> *.all"], "lacks"),
        (["--join", "*.qkv, *.out -> *.all"], "float32 and nove.float64"),
    ],
)
def test_a_rule_that_does_not_fit_writes_nothing(command, tmp_path, options, message):
    (model := attention(qkv=12, out=4)).attn.out.double()
    code, text = command("convert", model.store.save(tmp_path), tmp_path / "out", *options)
    assert code == 2 and message in text and not (tmp_path / "out").exists()


def test_a_models_folder_stays_whole(command, tmp_path):
    source, out = small.folder(tmp_path / "source"), tmp_path / "out"
    for name in "LICENSE", "pytorch_model.bin", ".gitattributes":
        (source / name).write_text(name)
    assert command("convert", source, out, "--dtype", "bfloat16")[0] == 0
    copied = "LICENSE", "tokenizer.json", "tokenizer_config.json"
    assert {path.name for path in out.iterdir()} == {"config.json", "model.safetensors", *copied}
    assert command("convert", out, out, "--max-shard-size", "20KB", "--force")[0] == 0
    assert all((out / name).read_bytes() == (source / name).read_bytes() for name in copied)
    loaded = nove.models.load(out, dtype=nove.bfloat16)
    assert loaded.config["dtype"] == "bfloat16"
    assert bits(loaded.store) == bits(small.model().bfloat16().store)


def test_a_models_folder_becomes_a_gguf(command, tmp_path):
    source, path = small.folder(tmp_path / "source"), tmp_path / "m.gguf"
    assert command("convert", source, path)[0] == 0
    assert bits(nove.models.load(path).store) == bits(small.model().store)
    assert "--force" in command("convert", source, path, "--quant", "q8_0")[1]
    assert command("convert", source, path, "--quant", "q8_0", "--force")[0] == 0
    assert "Q8_0" in command("inspect", path)[1]
    assert "--quant is for" in command("convert", source, tmp_path / "out", "--quant", "q8_0")[1]
