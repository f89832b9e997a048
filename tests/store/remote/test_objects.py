import functools
import http.server
import itertools
import json
import os
import threading
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

import nove
from nove.cli.main import main
from nove.errors import ArgumentError
from nove.store.files.storage import locate
from nove.store.remote import download
from tests.store.models import bits, classifier, store_of
from tests.store.remote.watching import CHANGES, names_under, watch

URL = "memory://bucket/out"
PYTORCH = Path(__file__).parents[1] / "golden/pytorch"


@pytest.fixture
def downloads(memory, monkeypatch):
    sizes = []
    watch(monkeypatch, ["cat_file"], lambda n, p, call: (sizes.append(len(d := call())), d)[1])
    return sizes


def test_a_store_goes_there_and_back_as_the_same_file(memory, tmp_path):
    saved, store = classifier(), classifier()
    path = saved.save(URL)
    assert str(path) == f"{URL}/model.safetensors"
    ours, local = map(safetensors.numpy.load, (path.read_bytes(), saved.save("a").read_bytes()))
    assert ours.keys() == local.keys()
    for load in store.load, store.transfer:
        for place in URL, f"{URL}/", path, str(path):
            store.load(classifier().save("b"))
            load(place)
            assert bits(store) == bits(saved)
    store.transfer(nove.store.average([URL, path]))
    nove.save({"a": [1, nove.ones(2)]}, f"{URL}/state.pt")
    assert nove.load(f"{URL}/state.pt")["a"][1].tolist() == [1, 1]
    assert os.listdir(tmp_path / "temporary") == []


@pytest.mark.parametrize("old_size", [None, 100])
@pytest.mark.parametrize("new_size", [None, 100])
def test_a_kill_at_any_request_leaves_one_whole_save(memory, monkeypatch, old_size, new_size):
    old, new, store, moments = classifier(), classifier(), classifier(), []
    old.save(URL, old_size)
    with monkeypatch.context() as patch:
        watch(patch, CHANGES, lambda n, p, call: (call(), moments.append(dict(memory.store))))
        new.save(URL, new_size)
    final, seen = names_under(memory, "bucket/out"), []
    assert len(final) == (3 if new_size else 1)
    for moment in moments:
        monkeypatch.setattr(type(memory), "store", moment)
        store.load(URL)
        seen.append([bits(old), bits(new)].index(bits(store)))
    assert seen == sorted(seen) and seen[-1] == 1


def test_a_request_is_tried_again_and_a_lasting_failure_is_raised(memory, monkeypatch):
    saved, store, turns = classifier(), classifier(), itertools.count()

    def mostly_fail(name, path, call):
        if next(turns) % 3 < 2:
            raise ConnectionResetError("reset")
        return call()

    with monkeypatch.context() as patch:
        watch(patch, ["put_file", "cat_file"], mostly_fail)
        store.load(saved.save(URL, 100))
    assert bits(store) == bits(saved)
    watch(monkeypatch, ["put_file"], lambda *_: 1 / 0)
    with pytest.raises(OSError, match=f"Failed 5 times.*{URL}/model"):
        classifier().save(URL)
    store.load(URL)
    assert bits(store) == bits(saved)


def test_inspect_reads_only_the_header_and_a_load_each_byte_once(downloads, capsys):
    store = store_of({name: nove.rand(2**19) for name in "abcd"})
    data = store.save(URL).read_bytes()
    downloads.clear()
    assert main(["inspect", URL]) == 0 and "(524288,)" in capsys.readouterr().out
    assert sum(downloads) <= (header := int.from_bytes(data[:8], "little") + 8) + 1024
    downloads.clear()
    store.load(URL)
    assert len(data) <= sum(downloads) <= len(data) + header + 1024
    downloads.clear()
    nove.store.open_source(URL)["model.b"]
    assert sum(downloads) < 0.4 * len(data)


def test_any_range_gives_the_files_bytes(memory, monkeypatch):
    monkeypatch.setattr(download, "_BLOCK", 16)
    monkeypatch.setattr(download, "_BLOCKS_IN_A_REQUEST", 3)
    rng = np.random.default_rng(0)
    memory.pipe_file("file", data := rng.bytes(1000))
    for turn in range(20):
        file = download.RemoteFile(locate("memory://file"))
        if turn % 2:
            file.end_header()
        for start, count in rng.integers(0, [1020, 150], (20, 2)).tolist():
            assert file.read(start, count) == data[start : start + count]


def test_a_long_header_takes_few_requests(memory, downloads):
    memory.pipe_file("file", data := np.random.default_rng(0).bytes(2**23))
    stream = download.RemoteFile(locate("memory://file")).stream()
    assert b"".join(stream.read(1024) for _ in range(2**12)) == data[: 2**22]
    assert len(downloads) < 40 and sum(downloads) < 1.3 * 2**22


def test_other_formats_open_from_a_url(memory, downloads):
    np.savez("a.npz", w=np.arange(2.0**18), b=np.ones(2))
    writer = gguf.GGUFWriter("a.gguf", "llama")
    for name in "ab":
        writer.add_tensor(name, np.arange(2**16, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for file in Path("a.npz"), Path("a.gguf"), PYTORCH / "views-zip.pt", PYTORCH / "views-older.pt":
        memory.pipe_file(f"bucket/{file.name}", file.read_bytes())
        downloads.clear()
        remote, local = map(nove.store.open_source, (f"memory://bucket/{file.name}", file))
        assert sum(downloads) < 20_000
        assert len(local) > 1 and list(remote) == list(local)
        assert all(nove.equal(remote[name], local[name]) for name in local)


def test_two_versions_of_a_file_are_never_mixed(memory):
    def put(value):
        arrays = {name: np.full(2**19, value, np.float32) for name in "ab"}
        memory.pipe_file("file", safetensors.numpy.save(arrays))  # with no checksums

    put(1)
    source = nove.store.open_source("memory://file")
    assert source["a"][0] == 1
    for change in lambda: put(2), lambda: memory.rm_file("file"):
        change()
        assert source["a"][0] == 1
        with pytest.raises(nove.CorruptFileError, match="replaced or removed"):
            source["b"]


def test_a_web_server_that_ignores_ranges(tmp_path):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    saved, store = store_of({"w": nove.rand(1000)}), store_of({"w": nove.zeros(1000)})
    saved.save(tmp_path, 10)
    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/model.safetensors"
        try:
            store.load(f"{url}?signature=hunter2")
            with pytest.raises(FileNotFoundError) as raised:
                nove.load(f"{url}.absent?signature=hunter2")
        finally:
            server.shutdown()
    assert bits(store) == bits(saved) and "hunter2" not in str(raised.value)


def test_the_command(memory, capsys):
    with nove.Checkpointer("memory://run", {"model": classifier()}) as checkpoints:
        checkpoints.save(1, {"loss": 1})
    for line in [
        f"convert memory://run {URL} --max-shard-size 100", f"convert {URL} local",
        "diff local memory://run", f"average {URL} local -o memory://mean", "inspect memory://run",
        f"verify {URL} memory://run memory://mean --storage-options {{}}", "plot memory://run",
    ]:  # fmt: skip
        assert main(line.split()) == 0, capsys.readouterr()
    assert memory.cat_file("run/curves.png").startswith(b"\x89PNG")
    capsys.readouterr()
    assert main(["inspect", "memory://mean", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["files"][0]["path"].startswith("memory://mean/")
    assert main(["inspect", "memory://absent"]) == 2
    assert capsys.readouterr().err == "nove: No such file or directory: memory://absent\n"


def test_file_urls_chains_and_bad_input(memory, tmp_path):
    saved, store = classifier(), classifier()
    assert saved.save(f"file://{tmp_path}/a") == tmp_path / "a/model.safetensors"
    store.load(f"simplecache::{saved.save(URL)}")
    assert bits(store) == bits(saved)
    with pytest.raises(ArgumentError, match="Protocol not known"):
        store.save("s4://bucket")
    with pytest.raises(ArgumentError, match="must be a dict"):
        store.save(URL, storage_options="anon")
    with pytest.raises(IsADirectoryError):
        nove.load(URL)
    with pytest.raises(ArgumentError, match="only a local path"):
        os.listdir(saved.save(URL).parent)
