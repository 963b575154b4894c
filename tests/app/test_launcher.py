import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection

import pytest
from ports import free_port

from probescope.app.launcher import dashboard
from probescope.errors import ProbescopeError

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
    command = [sys.executable, "-c", PARENT, str(tmp_path), str(port)]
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


def test_a_missing_path_or_a_damaged_file_is_refused_before_serving(tmp_path):
    path = tmp_path / "bad.duckdb"
    with pytest.raises(ProbescopeError, match="does not exist"), dashboard(path):
        pass
    path.write_text("not a database")
    with pytest.raises(ProbescopeError, match=r"bad\.duckdb is damaged"), dashboard(path):
        pass
