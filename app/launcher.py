"""Starting and stopping the dashboard's server."""

import ipaddress
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from probescope.db.reader import Run
from probescope.db.results import run_files
from probescope.errors import ProbescopeError

_START_SECONDS = 120
_OPTIONS = {
    "server.headless": "true",
    "server.fileWatcherType": "none",
    "server.enableStaticServing": "false",
    "server.enableAgentApi": "false",
    "server.baseUrlPath": "",
    "browser.gatherUsageStats": "false",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": "false",
    "client.toolbarMode": "viewer",
    "global.developmentMode": "false",
    "logger.enableRich": "false",  # Its tracebacks go to standard output, which is dropped.
    "logger.hideWelcomeMessage": "true",
    "logger.level": "error",
    "runner.magicEnabled": "false",
    "theme.light.primaryColor": "#0072B2",
    "theme.dark.primaryColor": "#3D9BD6",
}


@dataclass(frozen=True)
class Dashboard:
    url: str
    process: subprocess.Popen[bytes]

    def wait(self) -> None:
        """Block until the server stops."""
        if status := self.process.wait():
            raise ProbescopeError(
                f"The dashboard stopped with status {status}. Start it with `probescope serve`."
            )


@contextmanager
def dashboard(
    path: Path, host: str = "127.0.0.1", port: int = 8501, live: bool = True
) -> Iterator[Dashboard]:
    """Serve a results folder, which may be empty, or one run file."""
    if run_files(path) == [path]:
        Run(path).records("run_info")  # A damaged file is refused here, not in the browser.
    address = _free_address(host, port)
    reachable = "localhost" if address.is_unspecified else host
    options = _OPTIONS | {
        "server.address": str(address),
        "server.port": str(port),
        "browser.serverAddress": reachable,
    }
    command = [sys.executable, "-P", "-m", "probescope.app.server", "run"]
    command += [str(Path(__file__).with_name("main.py"))]
    command += [f"--{name}={value}" for name, value in options.items()]
    if address.is_loopback:
        # Otherwise a web page could reach the server by pointing its own name at this machine.
        command += [f"--server.allowedHosts={name}" for name in ("localhost", host, address)]
    command += ["--", str(path.resolve()), "live" if live else "stored"]
    # The server leaves when its input closes, which it does however this process ends.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            _wait_for_answer(process, reachable, port)
            name = f"[{reachable}]" if ":" in reachable else reachable
            yield Dashboard(f"http://{name}:{port}", process)
        finally:
            process.kill()  # It writes nothing, and may be deep in a forward pass.


def _free_address(host: str, port: int) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    if not 0 < port < 65536:
        raise ProbescopeError(f"{port} is not a port. Choose a --port from 1 to 65535.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.socket(family) as trial:
            if os.name == "posix":  # As the server will: a port that was just closed is free.
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
            return ipaddress.ip_address(trial.getsockname()[0])
    except OSError as error:
        raise ProbescopeError(
            f"Cannot serve on {host}, port {port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from None


def _wait_for_answer(process: subprocess.Popen[bytes], host: str, port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            with closing(HTTPConnection(host, port, timeout=2)) as connection:
                connection.request("GET", "/_stcore/health")
                if connection.getresponse().status == 200:
                    return
        except (OSError, HTTPException):
            pass
        time.sleep(0.1)
    raise ProbescopeError(
        f"The dashboard did not start on port {port}. See the lines above, or try another --port."
    )
