"""The launcher's child process: Streamlit, tied to its parent's life.

Its arguments are the path to serve, which `script.py` reads, and Streamlit's options as JSON.
"""

import json
import os
import socket
import sys
import threading
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from streamlit import net_util

from probescope.app.server.gate import read_only_gate, upload_gate
from probescope.app.serving import serving
from probescope.collector import seldom_collecting


def _leave_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


def _send_without_delay() -> None:
    """Otherwise the end of each page waits 40 ms or more for the browser to acknowledge its start.

    asyncio sees to this itself, but not for the socket that Streamlit makes.
    """
    listen = socket.socket.listen

    def listen_without_delay(server: socket.socket, *backlog: int) -> None:
        if server.family in (socket.AF_INET, socket.AF_INET6):  # Its connections inherit this.
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listen(server, *backlog)

    socket.socket.listen = listen_without_delay  # type: ignore[method-assign,assignment]


if __name__ == "__main__":
    # Streamlit looks this machine's addresses up on the internet whenever a page of an unknown
    # origin connects, and has no option against it.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    _send_without_delay()
    how = serving()
    app = st.App(
        Path(__file__).with_name("script.py"),
        # Streamlit's own health check moves with the base path.
        routes=[Route("/health", lambda request: PlainTextResponse("ok"))],
        middleware=[Middleware(read_only_gate, uploads=how.uploads)] * how.shared
        + [Middleware(upload_gate)] * how.uploads,
    )
    with seldom_collecting():  # A full collection stops every visitor's page.
        app.run(config=json.loads(sys.argv[2]))
