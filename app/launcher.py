"""Starting and stopping the dashboard's server."""

import ipaddress
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from probescope.app.serving import UPLOAD_MEGABYTES, VARIABLE, Serving
from probescope.db.connection import SUFFIX
from probescope.db.reader import Run
from probescope.db.results import run_files
from probescope.errors import ProbescopeError

_START_SECONDS = 120
_OPTIONS = {
    "server.headless": True,
    "server.fileWatcherType": "none",
    "server.enableStaticServing": False,
    "server.enableAgentApi": False,
    "server.enableCORS": True,
    "server.maxUploadSize": UPLOAD_MEGABYTES,
    "server.maxWidgetStateSize": 1,  # MB
    "browser.gatherUsageStats": False,
    "client.allowedOrigins": [],  # of pages that may control a framed dashboard
    "client.showErrorDetails": "none",
    "client.showErrorLinks": "false",
    "client.toolbarMode": "viewer",
    "global.developmentMode": False,
    "logger.enableRich": False,  # Its tracebacks go to standard output, which is dropped.
    "logger.hideWelcomeMessage": True,
    "logger.level": "error",
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,  # A full collection after each visitor's every poll.
    "secrets.files": [],  # Looking for them fails where the home folder cannot be read.
    "theme.light.primaryColor": "#0072B2",
    "theme.dark.primaryColor": "#3D9BD6",
}


@dataclass(frozen=True)
class Dashboard:
    url: str
    serving: Serving
    process: subprocess.Popen[bytes]

    def wait(self) -> None:
        """Block until the server stops."""
        if status := self.process.wait():
            raise ProbescopeError(
                f"The dashboard stopped with status {status}. Start it with `probescope serve`."
            )


@contextmanager
def dashboard(
    path: Path,
    host: str = "127.0.0.1",
    port: int = 8501,
    *,
    read_only: bool = False,
    live: bool = False,
    uploads: bool = False,
    example: bool = False,
    base_path: str = "",
    public_host: str | None = None,
    trusted_model: str | None = None,
) -> Iterator[Dashboard]:
    """Serve a results folder, which may be empty or not yet made, or one run file.

    Whatever other machines can reach is read-only. It then has the live pages only if `live`, and
    takes visitors' files only if `uploads`.
    """
    if (path.exists() or path.suffix == SUFFIX) and run_files(path) == [path]:
        Run(path).info  # noqa: B018  # A damaged file is refused here, not in the browser.
    prefix = _prefix(base_path)
    public = [] if public_host is None else [_host_name(public_host)]
    address = _free_address(host, port)
    shared = read_only or bool(public) or not address.is_loopback
    serving = Serving(live or not shared, shared, example, trusted_model, uploads or not shared)
    if uploads:
        _require_temporary_folder()
    reachable = "localhost" if address.is_unspecified else host
    # Otherwise a web page could reach the server by pointing its own name at this machine.
    names = ["localhost", host, str(address), *public] if address.is_loopback or public else []
    options = _OPTIONS | {
        "server.address": str(address),
        "server.port": port,
        "server.baseUrlPath": prefix,
        "server.allowedHosts": names,
        "server.corsAllowedOrigins": [f"https://{name}" for name in public],  # any scheme or port
        "browser.serverAddress": reachable,
    }
    # The server leaves when its input closes, which it does however this process ends.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "probescope.app.server", path.resolve(), json.dumps(options)],
        env=os.environ | {VARIABLE: serving.json()},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            _wait_for_answer(process, reachable, port)
            name = f"[{reachable}]" if ":" in reachable else reachable
            yield Dashboard(f"http://{name}:{port}{prefix}", serving, process)
        finally:
            process.kill()  # It stores nothing, and may be deep in a forward pass.


def _require_temporary_folder() -> None:
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        raise ProbescopeError(
            "--uploads needs a temporary folder that it can write to. Set TMPDIR, or give the "
            "container --tmpfs /tmp."
        ) from None


def _prefix(base_path: str) -> str:
    """Empty, or with a slash before it and none after."""
    prefix = f"/{base_path.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~@-][\w~@.-]*)*", prefix, re.ASCII):
        raise ProbescopeError(f"--base-path takes a path such as /probes, not '{base_path}'.")
    return prefix


def _host_name(public_host: str) -> str:
    if found := re.fullmatch(r"([\w.-]+)(:\d+)?", public_host, re.ASCII):
        return found[1].lower()
    raise ProbescopeError(
        f"--public-host takes a name such as lab.example.org, not '{public_host}'."
    )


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
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    return
        except (OSError, HTTPException):
            pass
        time.sleep(0.1)
    raise ProbescopeError(
        f"The dashboard did not start on port {port}. See the lines above, or try another --port."
    )
