import pytest

import nove


def test_stores_of_other_names_and_a_run_are_compared_below_the_root(command, model, run_folder):
    model.store.name = "classifier"
    file = model.store.save(run_folder.parent)
    assert command("diff", file, run_folder) == (0, "8 of 8 tensors have equal values.\n")
    code, text = command("diff", file, run_folder / "step-00000001")
    assert (code, text.splitlines()[0]) == (1, "values  2.bias  differ by up to 2, in 5 of 5")
    assert command("diff", file, run_folder / "step-00000001", "--atol", 2.1)[0] == 0


def test_every_kind_of_difference(command, tmp_path):
    x, large = nove.tensor([1.0, nove.nan, nove.inf]), nove.tensor(2**60)
    first = {"a": x, "same": x, "shape": x, "dtype": x, "nan": x, "int": large}
    second = {"b": x, "same": x, "shape": x[None], "dtype": x.bfloat16(), "nan": x.roll(1)}
    nove.save(first, tmp_path / "1")
    nove.save(second | {"int": large + 1}, tmp_path / "2")
    assert command("diff", tmp_path / "1", tmp_path / "2", "--json") == (
        1,
        {
            "only_in_first": ["a"],
            "only_in_second": ["b"],
            "shapes": {"shape": [[3], [1, 3]]},
            "dtypes": {"dtype": ["float32", "bfloat16"]},
            "values": [
                {"name": "nan", "largest": "inf", "differing": 3, "size": 3},
                {"name": "int", "largest": 1, "differing": 1, "size": 1},
            ],
            "other": [],
            "equal": 2,
        },
    )


def test_imaginary_parts_count(command, tmp_path):
    for name, value in ("1", 1 + 3j), ("2", 1 + 1j):
        nove.save({"z": nove.tensor([value])}, tmp_path / name)
    assert "differ by up to 2," in command("diff", tmp_path / "1", tmp_path / "2")[1]


def test_plain_values_and_left_out_tensors_count(command, model, tmp_path):
    model.store.freeze()
    for number in 0, 1:
        model[2].bias.data += 1
        state = {"model": model, "notes": {"lr": number}}
        with nove.Checkpointer(tmp_path / f"{number}", state, trainable_only=True) as checkpoints:
            checkpoints.save(1)
    for file, what in ("notes", "plain values"), ("model", "frozen tensors"):
        first, second = (tmp_path / f"{n}/step-00000001/{file}.safetensors" for n in (0, 1))
        code, text = command("diff", first, second)
        assert code == 1 and what in text
        assert command("diff", first, first)[0] == 0


@pytest.mark.filterwarnings("default:Passing over")
def test_an_old_checkpoint_with_no_manifest_is_not_taken_for_the_last(command, run_folder):
    (run_folder / "step-00000001" / "manifest.json").unlink()
    code, text = command("diff", run_folder, run_folder / "step-00000003")
    assert code == 0 and "warning: Passing over" in text
