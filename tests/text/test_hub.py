"""Loading by name, from a Hub on this machine."""

import hashlib
import http.server
import json
import threading

import pytest
from huggingface_hub import constants

from nove.text import Pipeline
from tests.text import small

COMMIT = "a" * 40
HELLO = [{"role": "user", "content": "the cat"}]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        path = hub.folder / name
        data = path.read_bytes() if path.is_file() and name not in hub.failing else b""
        if hub.silent:
            return b""
        self.send_response(503 if name in hub.failing else 200 if data else 404)
        if data or not hub.mirror:
            self.send_header("X-Repo-Commit", COMMIT)
        if not (path.is_file() or hub.mirror):
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.failing = small.folder(tmp_path / "remote"), []
    server.mirror = server.silent = False
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    yield server
    server.shutdown()
    thread.join()
    server.server_close()


@pytest.mark.parametrize(
    "name", ["generation_config.json", "tokenizer_config.json", "chat_template.jinja"]
)
def test_a_failed_download_is_an_error(hub, name):
    (hub.folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 80}))
    (hub.folder / "chat_template.jinja").write_text("{{ messages[0].content }}{{ eos_token }}")
    hub.failing = [name]
    with pytest.raises(OSError, match="503"):
        Pipeline("some/model")
    hub.failing = []
    pipe = Pipeline("some/model")
    assert pipe.chat_prompt(HELLO) == "the cat</s>"  # the file wins over the config's template
    assert pipe.generate("a", sampler=small.saying([81, 80])).tokens == [81, 80]


@pytest.mark.parametrize("mirror", [False, True])
def test_a_cached_model_loads_offline(hub, mirror, monkeypatch):
    hub.mirror = mirror
    expected = Pipeline("some/model").chat_prompt(HELLO)
    hub.silent = True
    if mirror:  # whose word that a file is absent, the cache does not keep
        with pytest.warns(UserWarning, match="Going on without it"):
            Pipeline("some/model")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Pipeline("some/model").chat_prompt(HELLO) == expected
