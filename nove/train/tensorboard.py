"""TensorBoard's event files, and `SummaryWriter`. tensorboardX encodes the summaries."""

from __future__ import annotations

import io
import math
import os
import socket
import struct
import time
import warnings
import wave
from collections.abc import Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote

import numpy as np

from nove.backend.dtypes import Array, upcast_array
from nove.backend.extras import require
from nove.errors import ShapeError
from nove.nn.module import Module
from nove.ops.creation import as_tensor
from nove.ops.protocols import host_values
from nove.store.files.storage import AnyPath, storage_of
from nove.store.load.sources import PathLike, as_path

Step = Any
"""An integer, a tensor of one, or None."""


def _part(name: str) -> Any:
    return require(f"tensorboardX.{name}", "tensorboard")


def _values(data: Any) -> Array:
    return upcast_array(host_values(as_tensor(data)))


def scalars(numbers: Mapping[str, float]) -> Any:
    """A summary of numbers by their tags."""
    values = [{"tag": tag, "simple_value": number} for tag, number in numbers.items()]
    return _part("proto.summary_pb2").Summary(value=values)


class EventFile:
    """A new file of events in `folder`.

    TensorBoard drops the points of earlier files from `purge_step` on.
    """

    def __init__(self, folder: AnyPath, suffix: str, purge_step: int | None = None) -> None:
        protos = _part("proto.event_pb2")
        path = folder.absolute() / f"events.out.tfevents.{time.time_ns()}{suffix}"
        self.journal = storage_of(path).journal(path, 0)
        self._append(file_version="brain.Event:2")
        if purge_step is not None:
            start = protos.SessionLog(status=protos.SessionLog.START)
            for _ in range(2):  # only from a run's second START on does TensorBoard drop points
                self._append(step=purge_step, session_log=start)

    def _append(self, walltime: float | None = None, **fields: Any) -> None:
        when = time.time() if walltime is None else walltime
        event = _part("proto.event_pb2").Event(wall_time=when, **fields).SerializeToString()
        checksum = _part("record_writer").masked_crc32c
        parts = struct.pack("<Q", len(event)), event
        self.journal.append(b"".join(part + struct.pack("<I", checksum(part)) for part in parts))

    def add(self, summary: Any, step: Step = None, walltime: float | None = None) -> None:
        """Append a summary."""
        self._append(walltime, summary=summary, step=0 if step is None else int(step))


class SummaryWriter:
    """Writes events for TensorBoard in `log_dir`, by default a new folder in `runs`.

    Each call writes at once, so `max_queue` and `flush_secs` change nothing. For example:
    `SummaryWriter("runs/a").add_scalar("loss", loss, step)`.
    """

    def __init__(
        self,
        log_dir: PathLike | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        host = socket.gethostname()
        default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{host}{comment}")
        self.log_dir = log_dir or default
        self._folder = as_path(self.log_dir).absolute()
        self._suffix = f".{host}.{os.getpid()}{filename_suffix}"
        self._files = {"": EventFile(self._folder, self._suffix, purge_step)}

    def _file(self, run: str = "") -> EventFile:
        if run not in self._files:
            self._files[run] = EventFile(self._folder / run, self._suffix)
        return self._files[run]

    def _add(
        self, encoder: str, tag: str, step: Step, walltime: float | None, *args: Any, **kwargs: Any
    ) -> None:
        summary = getattr(_part("summary"), encoder)(tag, *args, **kwargs)
        summary.value[0].tag = tag  # tensorboardX would replace its spaces
        self._file().add(summary, step, walltime)

    def get_logdir(self) -> PathLike:
        """The folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: float | None = None,
        new_style: bool = False,
    ) -> None:
        """Add a point to a curve."""
        self._file().add(scalars({tag: as_tensor(scalar_value).item()}), global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Step = None,
        walltime: float | None = None,
    ) -> None:
        """Add a point to each of several curves in one chart. Each has a folder of its own."""
        for name, value in tag_scalar_dict.items():
            file = self._file(f"{main_tag.replace('/', '_')}_{name}")
            file.add(scalars({main_tag: as_tensor(value).item()}), global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: Step = None, walltime: float | None = None
    ) -> None:
        """Add Markdown."""
        self._file().add(_part("summary").text(tag, text_string), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Add a histogram. `bins` is as in NumPy; by default each is 10% wider than the last."""
        if isinstance(bins, str) and bins == "tensorflow":
            edges = 1e-12 * 1.1 ** np.arange(774)
            bins = np.concatenate([-edges[::-1], [0], edges])
        self._add("histogram", tag, global_step, walltime, _values(values), bins, max_bins)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Add an image of uint8, or of floats from 0 to 1."""
        pixels = _values(img_tensor)
        if pixels.ndim != len(dataformats):
            raise ShapeError(f"An image of shape {pixels.shape} does not fit {dataformats!r}.")
        if pixels.dtype != np.uint8:
            pixels = np.nan_to_num(pixels.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
        self._add("image", tag, global_step, walltime, pixels, dataformats=dataformats)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Add a batch of images, eight to a row."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Step = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Add a matplotlib figure, or a list of them, as an image."""
        pixels = _part("utils").figure_to_image(figure, close)
        self.add_image(tag, pixels, global_step, walltime, "NCHW"[-pixels.ndim :])

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Step = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Add one channel of samples from -1 to 1."""
        samples = _values(snd_tensor).squeeze()
        if samples.ndim != 1:
            raise ShapeError(f"add_audio takes one channel, not the shape {samples.shape}.")
        with wave.open(encoded := io.BytesIO(), "wb") as file:
            file.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
            file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
        audio = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples)}
        content = {"encoded_audio_string": encoded.getvalue(), "content_type": "audio/wav"}
        value = {"tag": tag, "audio": {**audio, **content}}
        self._file().add(_part("proto.summary_pb2").Summary(value=[value]), global_step, walltime)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Add the precision-recall curve of probabilities for labels of 0 and 1."""
        arguments = _values(labels), _values(predictions), num_thresholds
        weights = None if weights is None else _values(weights)
        self._add("pr_curve", tag, global_step, walltime, *arguments, weights)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        *,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        """Add a row to the table of settings and results, in a folder called `run_name`."""
        settings = {
            name: x if x is None or isinstance(x, str | int | float) else as_tensor(x).item()
            for name, x in hparam_dict.items()
        }
        file = self._file(run_name or str(time.time()))
        for summary in _part("summary").hparams(settings, metric_dict):
            file.add(summary, global_step)
        for tag, value in metric_dict.items():
            file.add(scalars({tag: as_tensor(value).item()}), global_step)

    def add_custom_scalars(self, layout: Mapping[str, Any]) -> None:
        """Add charts of several tags, as `{category: {title: ["Multiline", tags]}}`."""
        self._file().add(_part("summary").custom_scalars(layout))

    def add_embedding(
        self,
        mat: Any,
        metadata: Sequence[Any] | None = None,
        label_img: Any = None,
        global_step: Step = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Add the rows of a matrix to the projector, each with a label and a square image."""
        rows, files, step = _values(mat), _part("embedding"), int(global_step or 0)
        if rows.ndim != 2 or any(
            x is not None and len(x) != len(rows) for x in (metadata, label_img)
        ):
            raise ShapeError("add_embedding needs a matrix, and a label or an image for each row.")
        place = f"{step:05}/{quote(tag, safe='')}"
        (folder := self._folder / place).mkdir(parents=True, exist_ok=True)
        files.make_mat(rows, folder)
        if metadata is not None:
            files.make_tsv(list(metadata), folder, metadata_header)
        if label_img is not None:
            # tensorboardX leaves the sprite's spare rows uninitialised, so blank images fill them.
            images, side = _values(label_img), math.ceil(len(rows) ** 0.5)
            files.make_sprite(np.pad(images, [(0, side**2 - len(rows)), *[(0, 0)] * 3]), folder)
        files.append_pbtxt(metadata, label_img, self._folder, place, step, tag)

    def add_graph(self, model: Module, input_to_model: Any = None, *args: Any, **kw: Any) -> None:
        """nove draws no graph. This warns, and adds the model's layers as text under "graph"."""
        warnings.warn('add_graph draws no graph; the layers are under "Text".', stacklevel=2)
        self.add_text("graph", "    " + str(model).replace("\n", "\n    "))

    def flush(self) -> None:
        """Wait until the events are on the disk. TensorBoard sees them without this."""
        for file in self._files.values():
            file.journal.sync()

    close = flush

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
