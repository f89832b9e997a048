import numpy as np
import pytest

import nove
from nove import nn
from nove.store import average
from tests.store.models import bits, classifier, store_of, tied


@pytest.mark.parametrize("weights", [None, [0.5, 0.3, 0.2], [2, 1, 1], np.array([1, 1, -1])])
def test_floats_are_blended_and_a_counter_is_the_last_ones(tmp_path, weights, device):
    parts, store = [classifier(device=device) for _ in range(3)], classifier(device=device)
    sources = [parts[0].save(tmp_path), parts[1].state_dict(), parts[2]]
    store.transfer(average(sources, weights))
    values = [part["head.weight"].numpy(force=True) for part in parts]
    expected = np.average(np.array(values, float), 0, weights)
    np.testing.assert_allclose(store["head.weight"].numpy(force=True), expected, rtol=1e-7)
    assert store["encoder.steps"].item() == parts[2]["encoder.steps"].item()


def test_the_average_of_one_model_is_that_model_and_may_be_loaded_into_a_part():
    store = store_of({"w": nove.randn(1000), "half": nove.randn(1000).bfloat16()})
    assert bits(average([store] * 3)) == bits(store)
    other = {name: tensor + 2 for name, tensor in store.snapshot().items()}
    store.transfer(average([store, other]))
    assert nove.allclose(store["w"], other["w"] - 1, atol=1e-6)


def test_dtypes_are_promoted_and_a_weight_of_zero_leaves_a_checkpoint_out():
    mean = average([{"w": nove.ones(1).half()}, {"w": nove.tensor([nove.nan])}], [1, 0])
    assert mean.info("w") == ((1,), nove.float32) and mean["w"].tolist() == [1]


def test_ties(tmp_path):
    first, second, store = tied(), tied(), tied()
    once = {name: t for name, t in second.state_dict().items() if name != "embed.weight"}
    mean = average([first.save(tmp_path), once])
    assert mean.tied == {"head.weight": "embed.weight"}
    store.transfer(mean)
    assert nove.allclose(store["embed.weight"], (first["embed.weight"] + once["head.weight"]) / 2)
    untied = average([first, {**once, "embed.weight": nove.zeros(6, 2)}])
    assert untied.tied == {}
    with pytest.raises(nove.MismatchError, match="tied"):
        store.transfer(untied)


def test_a_prefix_picks_the_part():
    parts = [{"model": {"w": nove.full((1,), n)}, f"x{n}": nove.ones(1)} for n in (1.0, 2.0)]
    assert {k: v.tolist() for k, v in average(parts, prefix="model").items()} == {"w": [1.5]}


def test_frozen_tensors_that_all_left_out_stay_out(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model.store.freeze("0")
    with nove.Checkpointer(tmp_path, {"model": model}, trainable_only=True) as checkpoints:
        paths = [checkpoints.save(1)]
        middle = model[1].bias.detach() + 1
        model[1].bias.data += 2
        paths.append(checkpoints.save(2))
    assert model.store.transfer(average(paths)).skipped == ["0.weight", "0.bias"]
    assert nove.allclose(model[1].bias, middle)
    with pytest.raises(nove.MismatchError, match="frozen"):
        average([paths[0], model])


@pytest.mark.parametrize(
    ("other", "weights", "message"),
    [
        ({"w": nove.ones(3)}, None, r"'w' has the shapes \(2,\), \(3,\)"),
        ({"w": nove.ones(2).long()}, None, "'w' has the dtypes"),
        ({"extra": nove.ones(2)}, None, "lacks 1 .* 'extra'"),
        ({"codes": nove.tensor([1, 3])}, None, "'codes' holds integers that differ"),
        ({"w": -nove.ones(2).half()}, [1e6, 1 - 1e6], "too large"),
        ({}, [1], "2 checkpoints, and 1 weights"),
        ({}, [1, -1], "add up to 0"),
        ({}, [1, nove.inf], "finite"),
    ],
)
def test_what_cannot_be_averaged(other, weights, message):
    first = {"w": nove.ones(2).half(), "codes": nove.tensor([1, 2])}
    with pytest.raises(nove.errors.NoveError, match=message):
        dict(average([first, first | other], weights))


def test_a_lone_path_and_a_damaged_part_are_refused(tmp_path):
    path = tied().save(tmp_path)
    with pytest.raises(ValueError, match="list of checkpoints"):
        average(str(path))
    path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(nove.CorruptFileError, match="checksum"):
        tied().transfer(average([tied(), path]))
