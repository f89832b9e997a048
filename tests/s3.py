"""A real S3 server on loopback, behind a proxy that counts bytes and makes requests fail."""

import http.client
import itertools
import json
import random
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST, KEY, SECRET = "127.0.0.1", "dummy-access-key", "dummy-secret-key"
ENVIRONMENT = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
FAULTS = "server error", "dropped", "answer lost", "answer cut short"
_SERVICES = "master", "volume", "filer", "s3"


class Proxy(ThreadingHTTPServer):
    def __init__(self, port):
        super().__init__((HOST, 0), _Forward)
        self.port = port
        self.reset()
        self.options = {
            "endpoint_url": f"http://{HOST}:{self.server_port}",
            "key": KEY,
            "secret": SECRET,
        }

    def reset(self):
        self.fault = lambda method, path: None
        self.faults, self.requests, self.downloaded = Counter(), 0, 0

    def fail_at_random(self, share):
        """The faults take turns, and the first request fails, whatever tests ran before."""
        chance, faults = random.Random(0), itertools.cycle(FAULTS)
        self.fault = lambda *_: (not self.faults or chance.random() < share) and next(faults)

    def handle_error(self, request, address):
        """A client that is killed breaks its connection."""


class _Forward(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        proxy, size = self.server, int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            return
        proxy.requests += 1
        if fault := proxy.fault(self.command, self.path):
            proxy.faults[fault] += 1
            self.close_connection = True
        if fault == "server error":
            return self.answer(500, [("Content-Length", 0), ("Connection", "close")], b"")
        if fault == "dropped":
            return
        with closing(http.client.HTTPConnection(HOST, proxy.port, timeout=60)) as server:
            server.request(self.command, self.path, body, dict(self.headers))
            response = server.getresponse()
            data = response.read()
        headers = {k: v for k, v in response.getheaders() if k != "Transfer-Encoding"}
        headers.setdefault("Content-Length", len(data))
        proxy.downloaded += len(data)
        if fault != "answer lost":
            self.answer(response.status, headers.items(), data[: len(data) // 2] if fault else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def _free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def serving(folder):
    """The proxy of a new SeaweedFS, which has the bucket "bucket". Set `ENVIRONMENT` first."""
    import s3fs

    names = [f"{service}.port{end}" for service in _SERVICES for end in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = ports | {
        "dir": ".", "ip": HOST, "ip.bind": HOST, "master.telemetry": "false",
        "master.peers": "none", "master.volumeSizeLimitMB": 256, "volume.max": 30, "s3": "true",
        "s3.config": "s3.json", "s3.port.iceberg": 0, "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }  # fmt: skip
    command = [shutil.which("weed"), "server", *(f"-{k}={v}" for k, v in flags.items())]
    with ExitStack() as stack:
        log = stack.enter_context(open(folder / "log", "wb"))
        weed = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
        stack.callback(weed.kill)
        proxy = stack.enter_context(Proxy(ports["s3.port"]))
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        stack.callback(proxy.shutdown)
        deadline, system = time.monotonic() + 120, s3fs.S3FileSystem(**proxy.options)
        while True:
            assert weed.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            with suppress(OSError):
                socket.create_connection((HOST, proxy.port)).close()
                system.makedirs("bucket", exist_ok=True)
                system.pipe_file("bucket/ready", bytes(10_000))
                break
            time.sleep(0.2)
        yield proxy
