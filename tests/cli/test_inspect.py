import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import nove


def test_a_file_and_its_shard_set_show_the_same_tensors(command, model, tmp_path):
    file, index = model.store.save(tmp_path / "a"), model.store.save(tmp_path / "b", 64)
    (whole,), (sharded,) = (
        command("inspect", p, "--json")[1]["files"] for p in (file, index.parent)
    )
    assert whole["tensors"] == sharded["tensors"]
    assert whole["tensors"]["model.2.weight"] == {
        "shape": [5, 4],
        "dtype": "float32",
        "tied_to": "model.0.weight",
    }
    assert (whole["bytes"], whole["files"]) == (sharded["bytes"], 1) == (172, 1)
    assert (
        f"{sharded['files']} shards\nmodel  [8 tensors, 42 values]" in command("inspect", index)[1]
    )


def test_it_reads_headers_alone(command, model, tmp_path):
    file = model.store.save(tmp_path)
    before = command("inspect", file)
    file.write_bytes(file.read_bytes()[:-4] + b"junk")
    assert command("inspect", file) == before


def test_a_run(command, run_folder):
    lines = command("inspect", run_folder)[1].splitlines()
    assert [line.split()[3:] for line in lines[1:4]] == [
        ["loss=0.9"],
        ["loss=0.2", "best"],
        ["loss=0.4", "last"],
    ]
    assert "step-00000003/model.safetensors" in lines[5]
    assert len(command("inspect", run_folder / "step-00000001", "--json")[1]["files"]) == 2


def test_other_writers_files(command, shared_data):
    for file in (shared_data / "safetensors").rglob("*.safetensors*"):
        code, text = command("inspect", file)
        assert code == 0
        assert "no checksums" in text


def test_blocks_that_are_alike_are_shown_once(command, tmp_path):
    sizes = [3 if number == 4 else 2 for number in range(12)]
    nove.save({f"h.{n}.w": nove.zeros(size) for n, size in enumerate(sizes)}, tmp_path / "a")
    assert command("inspect", tmp_path / "a")[1].splitlines()[2:] == [
        "  h  [12 tensors, 25 values]",
        "    0-3, 5-11  [11 blocks, each of 1 tensor, 2 values]",
        "      w  (2,)  float32",
        "    4  [1 tensor, 3 values]",
        "      w  (3,)  float32",
    ]
    assert command("inspect", tmp_path / "a", "--all")[1].count("float32") == 12


def test_a_hub_model_is_read_by_ranges(command, tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    nove.save({"w": nove.zeros(500, 500)}, file := tmp_path / "model.safetensors")
    data, sent = file.read_bytes(), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self, body=data):
            found = self.path == "/owner/net/resolve/main/model.safetensors"
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", len(body) * found)
            self.send_header(*("ETag", "a") if found else ("X-Error-Code", "EntryNotFound"))
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()

        def do_GET(self):
            start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.do_HEAD(body := data[start : end + 1])
            sent.append(self.wfile.write(body))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        api = sys.modules["huggingface_hub"].HfApi(
            f"http://127.0.0.1:{server.server_port}", token=False
        )
        monkeypatch.setattr(
            "huggingface_hub.get_safetensors_metadata", api.get_safetensors_metadata
        )
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        (remote,), (local,) = (
            command("inspect", p, "--json")[1]["files"] for p in ("owner/net", file)
        )
        code, text = command("inspect", "owner/other")
        server.shutdown()
    assert remote == local | {"path": "owner/net"}
    assert 0 < sum(sent) < len(data) / 5
    assert (code, "no model of that name" in text) == (2, True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert "No such file" in command("inspect", "runs/typo")[1]


def test_a_checkpoints_files_without_tensors_take_one_line(command, model, tmp_path):
    schedule = nove.optim.lr_scheduler.StepLR(nove.optim.SGD(model.parameters(), lr=1), 1)
    with nove.Checkpointer(tmp_path, {"model": model, "schedule": schedule}) as checkpoints:
        checkpoints.save(1)
    text = command("inspect", tmp_path / "step-00000001")[1]
    assert text.endswith("\n\nWithout tensors: schedule.safetensors\n") and "0 tensors" not in text
