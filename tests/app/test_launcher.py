import os
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from unittest.mock import patch

import pytest
from ports import free_port

from probescope.app.launcher import dashboard
from probescope.app.serving import Serving, serving
from probescope.cli import app
from probescope.errors import ProbescopeError

pytestmark = pytest.mark.slow

PARENT = """
import sys
from pathlib import Path
from probescope.app.launcher import dashboard
with dashboard(Path(sys.argv[1]), port=int(sys.argv[2])) as served:
    print(served.url, flush=True)
    served.wait()
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_server_answers_and_ends_with_its_parent(tmp_path, stop):
    port = free_port()
    command = [sys.executable, "-c", PARENT, str(tmp_path / "not yet made"), str(port)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert parent.stdout.readline().strip() == f"http://127.0.0.1:{port}"
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/")
        assert connection.getresponse().status == 200
        connection.close()
        parent.send_signal(stop)
        parent.communicate(timeout=60)  # The server holds the other end of stderr until it ends.
    with pytest.raises(ConnectionError):
        socket.create_connection(("127.0.0.1", port)).recv(1)


def test_a_port_in_use_is_refused_in_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(ProbescopeError, match=rf"^[^\n]*{port}.*in use.*--port[^\n]*$"),
            dashboard(tmp_path, port=port),
        ):
            pass


def test_a_missing_or_damaged_file_is_refused_before_serving(tmp_path):
    path = tmp_path / "bad.duckdb"
    with pytest.raises(ProbescopeError, match="does not exist"), dashboard(path):
        pass
    path.write_text("not a database")
    with pytest.raises(ProbescopeError, match=r"bad\.duckdb is damaged"), dashboard(path):
        pass


@pytest.mark.parametrize(
    ("flags", "live", "shared"),
    [
        ("", True, False),
        ("--live --host localhost --base-path probes/", True, False),
        ("--read-only", False, True),
        ("--read-only --live", True, True),
        ("--read-only --uploads", False, True),
        ("--host 0.0.0.0", False, True),
        ("--host 0.0.0.0 --live", True, True),
        ("--public-host Lab.example.org:8443", False, True),
    ],
)
def test_whatever_others_can_reach_is_read_only(tmp_path, flags, live, shared):
    arguments = ["serve", str(tmp_path), "--port", str(free_port()), "--trust-remote-code", "a/b"]
    with (
        patch("subprocess.Popen", side_effect=OSError) as start,
        patch("signal.signal"),
        pytest.raises(OSError),
    ):
        app([*arguments, *flags.split()], standalone_mode=False)
    with patch.dict(os.environ, start.call_args.kwargs["env"]):
        uploads = not shared or "uploads" in flags
        assert serving() == Serving(live, shared, trusted_model="a/b", uploads=uploads)


@pytest.mark.parametrize(
    "option",
    [{"base_path": "/a b"}, {"base_path": "/../a"}, {"public_host": "https://lab.example.org/a"}],
)
def test_a_malformed_prefix_or_name_is_refused_with_an_example(tmp_path, option):
    with pytest.raises(ProbescopeError, match="such as"), dashboard(tmp_path, **option):
        pass
