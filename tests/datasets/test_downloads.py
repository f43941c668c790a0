"""Downloads, from a server on the loopback interface."""

import gzip
import hashlib
import io
import multiprocessing
import shutil
import sys
import tarfile
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from divlib.datasets.builtin import downloads
from divlib.datasets.builtin.downloads import Source, fetch

CONTENT = bytes(range(256)) * 400


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        time.sleep(self.server.delay)
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DIVLIB_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "data"


@pytest.fixture
def server(root):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.delay, server.cut = {}, 0, 0, None
        server.handle_error = lambda *_: None  # clients hang up early on purpose
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def publish(server, name, body, unpacks_to):
    server.files[f"/{name}"] = body
    return Source(f"http://127.0.0.1:{server.server_port}/{name}", hashlib.md5(body).hexdigest(), unpacks_to)


@pytest.fixture
def source(server):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("set/batch.bin")
        member.size = len(CONTENT)
        archive.addfile(member, io.BytesIO(CONTENT))
    return publish(server, "set.tar.gz", buffer.getvalue(), "set")


def left_in(root):
    return sorted(path.name for path in root.rglob("*") if path.suffix != ".lock")


def test_an_archive_is_downloaded_once_with_a_progress_bar(root, server, source, capsys):
    assert (fetch(source) / "batch.bin").read_bytes() == CONTENT
    assert "100" in capsys.readouterr().err
    server.files.clear()
    assert fetch(source) == root / "set"
    assert left_in(root) == ["batch.bin", "set"]


def test_zipped_gzipped_and_plain_files(server, tmp_path):
    (tmp_path / "zipped").mkdir()
    (tmp_path / "zipped/file").write_bytes(CONTENT)
    shutil.make_archive(tmp_path / "archive", "zip", tmp_path, "zipped")
    zipped = publish(server, "zipped.zip", (tmp_path / "archive.zip").read_bytes(), "zipped")
    assert (fetch(zipped) / "file").read_bytes() == CONTENT
    assert fetch(publish(server, "idx.gz", gzip.compress(CONTENT), "deep/raw/idx")).read_bytes() == CONTENT
    assert fetch(publish(server, "plain.mat", CONTENT, "plain.mat")).read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["missing", "cut short", "other content", "silent"])
def test_a_failed_download_says_what_to_do_and_leaves_nothing(root, server, source, monkeypatch, fault):
    if fault == "missing":
        server.files.clear()
    elif fault == "cut short":
        server.cut = 100
    elif fault == "other content":
        source = replace(source, md5="0" * 32)
    else:
        server.delay = 0.3
        monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(ValueError, match=r"^cannot download set\.tar\.gz [^\n]+$") as caught:
        fetch(source)
    assert f"get it from {source.url} and put it in {root}" in str(caught.value)
    assert left_in(root) == []


def test_an_archive_put_there_by_hand_is_checked_and_used(root, server, source):
    root.mkdir()
    source.archive.write_bytes(server.files["/set.tar.gz"][:-1])
    with pytest.raises(ValueError, match=r"set\.tar\.gz is truncated or damaged"):
        fetch(source)
    source.archive.write_bytes(server.files["/set.tar.gz"])
    assert (fetch(source) / "batch.bin").read_bytes() == CONTENT
    assert (server.requests, left_in(root)) == (0, ["batch.bin", "set", "set.tar.gz"])


def test_an_interrupted_extraction_leaves_no_half_folder(root, source, monkeypatch):
    def interrupted(_, folder):
        (folder / "set").mkdir()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("torchvision.datasets.utils.extract_archive", interrupted)
        fetch(source)
    assert left_in(root) == []
    (root / ".set.part/set/left-by-a-kill").mkdir(parents=True)
    fetch(source)
    assert left_in(root) == ["batch.bin", "set"]


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to import torch only once")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_two_processes_share_one_download(root, server, source):
    server.delay = 0.2
    processes = [multiprocessing.get_context("fork").Process(target=fetch, args=(source,)) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(30)
    assert [process.exitcode for process in processes] == [0, 0]
    assert server.requests == 2  # torchvision asks once for redirects, and once for the file
    assert left_in(root) == ["batch.bin", "set"]


def test_a_data_folder_that_cannot_be_written_is_named(root, source):
    root.write_text("a file")
    with pytest.raises(ValueError, match="set DIVLIB_DATA"):
        fetch(source)
