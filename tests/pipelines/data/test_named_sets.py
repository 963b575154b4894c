import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from probescope.errors import ProbescopeError
from probescope.pipelines.data import named_sets
from probescope.pipelines.data.named_sets import fetch, published_files

CONTENT = b"question,answer\n"


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """The one file that a local server publishes."""
    file = tmp_path / "site" / "who" / "what" / "abc" / "data.csv"
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT)
    entry = {"repo": "who/what", "commit": "abc", "path": "data.csv"}
    entry["sha256"] = hashlib.sha256(CONTENT).hexdigest()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(named_sets, "_ORIGIN", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(named_sets, "_registry", lambda: {"set/a.csv": entry})
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("PROBESCOPE_DATA", str(tmp_path / "data"))
        yield file
        server.shutdown()


def test_a_file_is_downloaded_once(origin):
    assert fetch("set/a.csv").read_bytes() == CONTENT
    origin.unlink()
    assert fetch("set/a.csv").read_bytes() == CONTENT


def test_a_changed_or_missing_download_is_refused(origin):
    origin.write_bytes(b"other")
    with pytest.raises(ProbescopeError, match="SHA-256"):
        fetch("set/a.csv")
    origin.unlink()
    with pytest.raises(ProbescopeError, match=r"Could not download.*PROBESCOPE_DATA"):
        fetch("set/a.csv")


def test_a_local_copy_is_preferred_and_checked(origin, tmp_path):
    local = tmp_path / "data" / "set" / "a.csv"
    local.parent.mkdir(parents=True)
    local.write_bytes(CONTENT)
    assert fetch("set/a.csv") == local
    local.write_bytes(b"edited")
    with pytest.raises(ProbescopeError, match="SHA-256"):
        fetch("set/a.csv")


def test_the_registry_matches_the_public_files(public_data):
    assert len(published_files("mmlu/test")) == 57
    for name, entry in named_sets._registry().items():
        assert hashlib.sha256((public_data / name).read_bytes()).hexdigest() == entry["sha256"]
