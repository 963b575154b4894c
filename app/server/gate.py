"""What stands between Streamlit and the visitors of a shared dashboard."""

from starlette.datastructures import MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

# The others ask for an upload, or for the state of the git repository around the install.
_REQUESTS = {"rerun_script", "stop_script", "app_heartbeat", "backend_operation_request"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def read_only_gate(app: ASGIApp) -> ASGIApp:
    """No uploads or metrics, no path of this machine, and no request by a page to another site."""

    async def gated(scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_allowed() -> Message:
            while True:
                message = await receive()
                data = message.get("bytes")
                if not data or BackMsg.FromString(data).WhichOneof("type") in _REQUESTS:
                    return message

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            elif message.get("bytes"):
                message["bytes"] = _without_script_path(message["bytes"])
            await send(message)

        if scope["type"] == "http" and (
            scope["method"] not in ("GET", "HEAD") or "/_stcore/metrics" in scope["path"]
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
