import numpy as np
import pytest

import nove
from examples import finetune_images
from tests.models.configs import RESNET, scrambled
from tests.models.encoder_configs import CLASSIFIERS

Image = pytest.importorskip("PIL.Image")
COLOURS = {"blue": (20, 20, 200), "red": (200, 20, 20)}


def paint(folder, count, names=COLOURS):
    noise = np.random.default_rng(count)
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = noise.integers(0, 40, (30, 40, 3)) + COLOURS[name]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.PNG")


@pytest.mark.parametrize(
    ("config", "trained"),
    [
        (RESNET, ("layer4.", "fc.")),
        (CLASSIFIERS["dinov2-images"], ("dinov2.encoder.layer.1.", "classifier.")),
    ],
)
def test_only_the_head_and_the_last_stage_are_trained(config, trained, tmp_path, capsys):
    paint(tmp_path / "photos", 5)
    before = scrambled(config | {"pretrained_cfg": {"input_size": [3, 32, 32]}})
    base, out = nove.models.save(before, tmp_path / "base"), str(tmp_path / "out")
    finetune_images.main([str(tmp_path / "photos"), "--model", str(base), "--out", out])
    assert "Last stage too: held-out accuracy 100.00%" in capsys.readouterr().out
    after = nove.models.load(out).state_dict()
    moved = [k for k, v in after.items() if not nove.equal(v, before.store[k])]
    assert all(name.startswith(trained) for name in moved)
    assert all(any(name.startswith(part) for name in moved) for part in trained)
    finetune_images.main(["--out", out, "--predict", str(tmp_path / "photos/red/0.PNG")])
    assert "0.PNG: red (" in capsys.readouterr().out


def test_held_out_labels_go_by_name(tmp_path):
    paint(tmp_path / "train", 2)
    paint(tmp_path / "val", 1, ["red"])
    _, held_out, classes = finetune_images.read_splits(tmp_path)
    assert classes[held_out[0][1]] == "red"
