import pytest

import nove
from tests.models.gguf import writing
from tests.store.formats import samples
from tests.store.formats.samples import GOLDEN
from tests.store.models import bits

ZIP, OLDER = GOLDEN / "lightning-zip.pt", GOLDEN / "lightning-older.pt"


def test_inspect_shows_a_pytorch_files_tensors_and_values(command):
    code, text = command("inspect", ZIP)
    assert code == 0 and "PyTorch" in text and "running_mean" in text
    assert "epoch = 3" in text and "marker = <Placeholder for posix.mkdir>" in text
    assert len(command("inspect", GOLDEN, "--json")[1]["files"]) == len(list(GOLDEN.iterdir()))


def test_verify_checks_the_crcs(command, tmp_path):
    weight = bits(samples.network(nove).store)["0.weight"][2]
    (tmp_path / "a.ckpt").write_bytes(ZIP.read_bytes().replace(weight, weight[::-1]))
    code, verdicts = command("verify", ZIP, OLDER, tmp_path, "--json")
    assert (code, [each["status"] for each in verdicts]) == (1, ["ok", "unchecked", "damaged"])


def test_diff_compares_tensors_and_values(command, tmp_path):
    (tmp_path / "a.pt").write_bytes(
        OLDER.read_bytes().replace(b"epochq\x01K\x03", b"epochq\x01K\x04")
    )
    assert command("diff", ZIP, OLDER)[0] == 0
    assert command("diff", GOLDEN / "values-zip.pt", GOLDEN / "values-older.pt")[0] == 0
    code, text = command("diff", ZIP, tmp_path / "a.pt")
    assert code == 1 and "plain values" in text


def test_convert_and_average_take_a_training_checkpoint(command, tmp_path):
    copy, mean, prefix = (
        tmp_path / "copy.safetensors",
        tmp_path / "mean.safetensors",
        "state_dict.net",
    )
    assert command("convert", ZIP, copy, "--strip-prefix", prefix)[0] == 0
    assert command("average", ZIP, OLDER, "--prefix", prefix, "-o", mean)[0] == 0
    assert bits(nove.load(copy)) == bits(nove.load(mean)) == bits(samples.network(nove).store)


@pytest.mark.filterwarnings("default:Only tensors")
def test_every_subcommand_takes_a_gguf(command, tmp_path):
    path = writing.write(tmp_path / "m.gguf", "llama", writing.model("llama"))
    code, text = command("inspect", path)
    assert code == 0 and "attn_q" in text and "llama.block_count = 2" in text
    assert command("verify", path, "--json")[1][0]["status"] == "unchecked"
    assert command("diff", path, path)[0] == 0
    code, text = command("convert", path, copy := tmp_path / "copy.safetensors")
    assert code == 0 and "Only tensors were copied" in text
    assert command("average", path, copy, "-o", mean := tmp_path / "mean.safetensors")[0] == 0
    assert bits(nove.load(mean)) == bits(nove.load(path))
    assert command("generate", path, "the", "--max-tokens", 1)[0] == 0
