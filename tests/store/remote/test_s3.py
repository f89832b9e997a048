"""Against SeaweedFS. NOVE_S3_KILLS=100 gives the long soak; run it with -s to see the counts."""

import json
import os
import random
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import nove
from nove.cli.main import main
from nove.store.files.storage import locate
from tests import s3
from tests.distributed.launching import launch
from tests.store.models import bits, store_of
from tests.train.runs import steps_in

ROOT = Path(__file__).parents[3]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS's `weed` is not on PATH"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3.ENVIRONMENT.items():
            patch.setenv(name, value)
        with s3.serving(tmp_path_factory.mktemp("weed")) as proxy:
            yield proxy


@pytest.fixture
def proxy(server):
    server.reset()
    return server


def python(*arguments):
    settings = {"PYTHONPATH": str(ROOT), "NOVE_KERNELS": "portable"}  # with nothing to compile
    options = {"env": os.environ | settings, "text": True, "timeout": 900}
    result = subprocess.run([sys.executable, *arguments], capture_output=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_killed_runs_with_failing_requests_end_with_the_same_bits(proxy):
    kills, options = os.environ.get("NOVE_S3_KILLS", "6"), json.dumps(proxy.options)
    proxy.fail_at_random(0.02)
    report = python(
        ROOT / "benchmarks/soak.py", "--kills", kills, "--epochs", str(1 + (int(kills) > 20)),
        "--folder", "s3://bucket/soak", "--storage-options", options,
    )  # fmt: skip
    print(f"{report}Of {proxy.requests} requests, these failed: {dict(proxy.faults)}")
    assert report.startswith(f"{kills} kills") and proxy.faults.keys() == set(s3.FAULTS)


def test_failing_requests_change_no_byte_and_no_stream_and_inspect_reads_only_headers(proxy):
    saved, store = (store_of({name: nove.rand(2**19) for name in "abcd"}) for _ in range(2))
    proxy.fail_at_random(0.1)
    stream = random.getstate()
    for size in "5MB", None, "3MB":
        index = saved.save("s3://bucket/my shards", size, storage_options=proxy.options)
    store.load("s3://bucket/my shards", storage_options=proxy.options)
    assert bits(store) == bits(saved) and proxy.faults["server error"]
    assert random.getstate() == stream
    assert len(index.parent.iterdir()) == 5
    proxy.reset()
    assert main(["inspect", str(index), "--storage-options", json.dumps(proxy.options)]) == 0
    assert 0 < proxy.downloaded < 10_000


@pytest.mark.skipif("NOVE_S3_KILLS" not in os.environ, reason="takes 100 MB; set NOVE_S3_KILLS")
def test_an_upload_in_several_parts(proxy):
    saved, parts = nove.arange(26 * 2**20, dtype=nove.int32), []
    proxy.fault = lambda method, path: (
        "partNumber" in path and (parts.append(path) or len(parts) == 2) and "server error"
    )
    nove.save(saved, "s3://bucket/large", storage_options=proxy.options)
    assert nove.equal(nove.load("s3://bucket/large", storage_options=proxy.options), saved)
    assert proxy.faults and len(parts) > 3


def test_failures_are_raised_and_name_no_key(proxy):
    wrong = proxy.options | {"secret": "hunter2"}
    with pytest.raises(PermissionError, match="s3://bucket/a") as raised:
        nove.save(1, "s3://bucket/a", storage_options=wrong)
    assert s3.KEY not in "".join(traceback.format_exception(raised.value))
    with nove.Checkpointer("s3://bucket/a", {"a": {}}, storage_options=proxy.options) as run:
        run.save(1)
        proxy.fault = lambda method, path: "manifest" in path and "server error"
        run.save(2, wait=False)
        with pytest.raises(OSError, match=r"Failed 5 times.*manifest"):
            run.wait()
        proxy.reset()
        assert run.restore() == 1


def test_the_interpreter_waits_for_an_upload(proxy):
    script = f"""
import nove
state = {{"a": {{"x": nove.ones(2**20)}}}}
nove.Checkpointer("s3://bucket/exit", state, storage_options={proxy.options}).save(1, wait=False)
"""
    python("-c", script)
    assert steps_in(locate("s3://bucket/exit", proxy.options)) == [1]


def test_a_rank_killed_during_a_save_changes_no_bit(proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("FSSPEC_S3", json.dumps(proxy.options))
    calm, url = tmp_path / "dropout", "s3://bucket/dropout"
    launch(2, "fitting", calm)
    launch(2, "fitting", url, "killed", succeeds=False)
    assert "Restored step 6" in launch(2, "fitting", url)
    ours = nove.load(f"{url}/result.safetensors", storage_options=proxy.options)["model"]
    theirs = nove.load(calm / "result.safetensors")["model"]
    assert all(nove.equal(ours[name], theirs[name]) for name in theirs)
