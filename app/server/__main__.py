"""The launcher's child process: Streamlit, tied to its parent's life.

Its arguments are the path to serve, which `script.py` reads, and Streamlit's options as JSON.
"""

import json
import os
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


def _leave_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


if __name__ == "__main__":
    # Streamlit looks this machine's addresses up on the internet whenever a page of an unknown
    # origin connects, and has no option against it.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    how = serving()
    st.App(
        Path(__file__).with_name("script.py"),
        # Streamlit's own health check moves with the base path.
        routes=[Route("/health", lambda request: PlainTextResponse("ok"))],
        middleware=[Middleware(read_only_gate, uploads=how.uploads)] * how.shared
        + [Middleware(upload_gate)] * how.uploads,
    ).run(config=json.loads(sys.argv[2]))
