import hashlib
import os
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from gatelab.datamodules import DATASETS
from gatelab.datamodules.downloads import Download


@pytest.fixture
def real_data_directory(isolate_directories):
    """The value of GATELAB_DATA before `isolate_directories` replaced it."""
    return isolate_directories


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    """Give each test empty cache and data directories, and restrict downloads to loopback."""
    real = Path(os.environ.get("GATELAB_DATA", tmp_path / "none"))
    monkeypatch.setenv("GATELAB_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("GATELAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    download = Download._download_file

    def download_from_loopback(self, path):
        for url in (self.url, *self.mirrors):
            assert url.startswith("http://127.0.0.1:"), f"a test tried to download {url}"
        download(self, path)

    monkeypatch.setattr(Download, "_download_file", download_from_loopback)
    return real


class FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path[1:])
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.missing_bytes))
        if self.server.encoding:
            self.send_header("Content-Encoding", self.server.encoding)
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def publisher(monkeypatch):
    """A loopback server. `serve_files(name, *contents)` redirects a dataset's downloads to it."""
    server = HTTPServer(("127.0.0.1", 0), FileHandler)
    server.files, server.requests, server.missing_bytes, server.encoding = {}, [], 0, None

    def serve_files(name, *contents):
        downloads = []
        for real, content in zip(DATASETS[name].downloads, contents, strict=True):
            server.files[real.filename] = content
            algorithm = real.checksum and real.checksum.partition(":")[0]
            checksum = algorithm and f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
            url = f"http://127.0.0.1:{server.server_port}/{real.filename}"
            downloads.append(replace(real, url=url, checksum=checksum, mirrors=()))
        monkeypatch.setattr(DATASETS[name], "downloads", tuple(downloads))
        return DATASETS[name]

    server.serve_files = serve_files
    Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
