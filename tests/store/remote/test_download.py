import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import nove
from nove.store.files.storage import locate
from nove.store.remote.download import RemoteFile
from nove.store.remote.path import RemotePath

pytest.importorskip("fsspec")


def test_threads_that_want_the_same_blocks_download_each_once(monkeypatch):
    nove.save({"x": nove.rand(1 << 20)}, url := "memory://download/x.safetensors")
    path, asked, read_range = locate(url, None), [], RemotePath.read_range

    def slowly(self, start, end):
        asked.append(end - start)
        time.sleep(0.02)
        return read_range(self, start, end)

    file = RemoteFile(path)
    whole, starts = path.read_range(0, file.size), range(0, file.size, 700_000)
    file.end_header()
    monkeypatch.setattr(RemotePath, "read_range", slowly)
    with ThreadPoolExecutor(4) as pool:
        pieces = list(pool.map(lambda start: file.read(start, 700_000), starts))
    path.unlink()
    assert b"".join(pieces) == whole and sum(asked) == file.size
