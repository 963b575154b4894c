"""What stands between Streamlit and the dashboard's visitors."""

import re

from starlette.datastructures import MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.runtime import Runtime
from streamlit.runtime.memory_uploaded_file_manager import MemoryUploadedFileManager

_UPLOAD = re.compile(r"/_stcore/upload_file/(?P<session>[^/]+)/[^/]+$")
MOST_FILES = 24  # held or arriving, of all visitors together
# The others ask for an upload, or for the state of the git repository around the install.
_REQUESTS = {"rerun_script", "stop_script", "app_heartbeat", "backend_operation_request"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def upload_gate(app: ASGIApp) -> ASGIApp:
    """One file a visitor, and only so many in all. Streamlit limits only the size of each."""
    arriving = 0

    async def gated(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal arriving
        upload = _UPLOAD.search(scope["path"]) if scope.get("method") == "PUT" else None
        if upload is None:
            await app(scope, receive, send)
        elif arriving + _files_kept(upload["session"]) >= MOST_FILES:
            full = PlainTextResponse("Too many files are held. Try again in a few minutes.", 503)
            await full(scope, receive, send)
        else:
            arriving += 1
            try:
                await app(scope, receive, send)
            finally:
                arriving -= 1

    return gated


def _files_kept(sender: str) -> int:
    """After those of this session, and of visitors who have left, are dropped."""
    runtime = Runtime.instance()
    files = runtime.uploaded_file_mgr
    assert isinstance(files, MemoryUploadedFileManager)
    for session in list(files.file_storage):
        if session == sender or not runtime.is_active_session(session):
            files.remove_session_files(session)
    return sum(map(len, list(files.file_storage.values())))


def read_only_gate(app: ASGIApp, *, uploads: bool) -> ASGIApp:
    """No metrics, no path of this machine, and no request by a page to another site.

    Nothing but a page's clicks comes in, and with `uploads`, a file for the Audit page.
    """
    requests = _REQUESTS | {"file_urls_request"} if uploads else _REQUESTS

    async def gated(scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_allowed() -> Message:
            while True:
                message = await receive()
                data = message.get("bytes")
                if not data or BackMsg.FromString(data).WhichOneof("type") in requests:
                    return message

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            elif message.get("bytes"):
                message["bytes"] = _without_script_path(message["bytes"])
            await send(message)

        sends = ("PUT", "DELETE") if uploads and _UPLOAD.search(scope.get("path", "")) else ()
        if scope["type"] == "http" and (
            scope["method"] not in ("GET", "HEAD", *sends) or "/_stcore/metrics" in scope["path"]
        ):
            await PlainTextResponse("This dashboard is read-only.", 403)(scope, receive, send)
        else:
            await app(scope, receive_allowed, send_guarded)

    return gated


def _without_script_path(data: bytes) -> bytes:
    message = ForwardMsg.FromString(data)
    if not message.HasField("new_session"):
        return data
    message.new_session.main_script_path = "probescope"
    return bytes(message.SerializeToString())
