"""`SummaryWriter`'s files, as TensorBoard's own reader sees them."""

import io
import wave

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import nove
from nove.errors import ShapeError
from nove.utils.tensorboard import SummaryWriter


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def points(folder, tag):
    return [(event.step, event.value) for event in read(folder).Scalars(tag)]


def test_curves_can_be_read_before_the_writer_closes(tmp_path, device):
    writer = SummaryWriter(tmp_path)
    loss = nove.tensor([0.5], dtype=nove.bfloat16, device=device, requires_grad=True)
    for step, value in enumerate([loss, np.float64(2), 3]):
        writer.add_scalar("training loss", value, nove.tensor(step))
    writer.add_scalars("a/b", {"train": 1, "val": loss}, 7)
    assert points(tmp_path, "training loss") == [(0, 0.5), (1, 2), (2, 3)]
    assert points(tmp_path / "a_b_val", "a/b") == [(7, 0.5)]
    with pytest.raises(ShapeError):
        writer.add_scalar("loss", nove.ones(2))
    with SummaryWriter(tmp_path, purge_step=1) as resumed:
        resumed.add_scalar("training loss", 9, 1)
    assert points(tmp_path, "training loss") == [(0, 0.5), (1, 9)]


def test_each_kind_of_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = nove.linspace(-0.5, 1.5, 2 * 3 * 4 * 4).reshape(2, 3, 4, 4)
    with SummaryWriter(comment="-mine") as writer:
        writer.add_text("notes", "café", 1)
        writer.add_histogram("my weights", nove.arange(5.0).requires_grad_(), 2)
        writer.add_images("batch", images, 3)
        writer.add_audio("tone", nove.tensor([[0.0, 2.0]]), sample_rate=8000)
        writer.add_pr_curve("pr", nove.tensor([0, 1]), nove.tensor([0.2, 0.9]), num_thresholds=3)
        writer.add_hparams({"lr": 0.1, "name": "a", "n": np.int64(3)}, {"best": 1.5}, run_name="h")
        writer.add_embedding(nove.eye(2), ["x", "y"], images, 4)
        with pytest.warns(UserWarning, match="no graph"):
            writer.add_graph(nove.nn.Linear(1, 2), nove.ones(1))
    (folder,) = tmp_path.glob("runs/*-mine")
    events = read(folder)
    assert events.Tensors("notes/text_summary")[0].tensor_proto.string_val == ["café".encode()]
    histogram = events.Histograms("my weights")[0].histogram_value
    assert (histogram.max, histogram.sum, sum(histogram.bucket)) == (4, 10, 5)
    picture = np.array(Image.open(io.BytesIO(events.Images("batch")[0].encoded_image_string)))
    expected = (images * 255).clamp(0, 255).byte().permute(2, 0, 3, 1).reshape(4, 8, 3)
    assert picture.tolist() == expected.tolist()
    with wave.open(io.BytesIO(events.Audio("tone")[0].encoded_audio_string)) as sound:
        assert (sound.getframerate(), sound.readframes(2)) == (8000, b"\0\0\xff\x7f")
    assert events.Tensors("pr")[0].tensor_proto.float_val[:6] == [1, 1, 0, 1, 0, 0]
    start = read(folder / "h").PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(start).hparams
    assert (settings["n"].number_value, settings["name"].string_value) == (3, "a")
    assert points(folder / "h", "best") == [(0, 1.5)]
    assert (folder / "00004/default/tensors.tsv").read_text() == "1.0\t0.0\n0.0\t1.0\n"
    assert "00004/default/sprite.png" in (folder / "projector_config.pbtxt").read_text()
