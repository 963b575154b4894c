import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from streamlit.runtime import Runtime
from streamlit.runtime.memory_uploaded_file_manager import MemoryUploadedFileManager
from streamlit.runtime.uploaded_file_manager import UploadedFileRec

from probescope.app.server.gate import MOST_FILES, upload_gate


def test_a_full_server_takes_a_file_only_in_place_of_ones_own_or_of_one_who_left(monkeypatch):
    files, present = MemoryUploadedFileManager("/"), {str(at) for at in range(MOST_FILES + 1)}
    runtime = SimpleNamespace(uploaded_file_mgr=files, is_active_session=present.__contains__)
    monkeypatch.setattr(Runtime, "instance", lambda: runtime)

    async def streamlit(scope, receive, send):
        *_, session, name = scope["path"].split("/")
        files.add_file(session, UploadedFileRec(name, name, "text/csv", b"x"))
        await send({"status": 204})

    def put(session, name="a"):
        sent = asyncio.Queue()
        scope = {"type": "http", "method": "PUT", "path": f"/_stcore/upload_file/{session}/{name}"}
        with ThreadPoolExecutor(1) as thread:  # A browser test may have a loop running in this one.
            thread.submit(asyncio.run, upload_gate(streamlit)(scope, None, sent.put)).result()
        return sent.get_nowait()["status"]

    assert [put(at) for at in range(MOST_FILES + 1)] == [204] * MOST_FILES + [503]
    assert put(0, "b") == 204
    assert list(files.file_storage["0"]) == ["b"]
    present.remove("1")
    assert put(MOST_FILES) == 204
    assert "1" not in files.file_storage
