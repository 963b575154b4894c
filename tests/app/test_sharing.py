"""A read-only dashboard as a stranger meets it: behind nginx, with the example configuration."""

import shlex
import shutil
import socket
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from ports import free_port
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from visits import Visit, launch
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import probescope
from probescope.app.serving import UPLOAD_MEGABYTES

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
PUBLIC = "lab.localhost"  # Browsers send it to loopback, and to the server it is a foreign name.
EXAMPLE = (CHECKOUT / "examples/deployment/nginx.conf").read_text()
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


@pytest.fixture(scope="module")
def port(full, tmp_path_factory):
    """Of a server started with the command that the example configuration gives."""
    home, port = tmp_path_factory.mktemp("home"), free_port()
    (home / "results").mkdir()
    shutil.copy(full.path, home / "results")
    (home / "results" / "private.duckdb").symlink_to(full.path)
    (line,) = (line for line in EXAMPLE.splitlines() if "probescope serve" in line)
    arguments = shlex.split(line.replace("lab.example.org", PUBLIC).lstrip("#"))
    command = [sys.executable, "-m", *arguments, "--port", str(port)]
    with subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "read-only" in server.stdout.readline()
            yield port
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.fixture(scope="module")
def proxy_port(port, tmp_path_factory):
    if NGINX is None:
        pytest.skip("nginx is not installed")
    folder, listening = tmp_path_factory.mktemp("nginx"), free_port()
    (folder / "probescope.htpasswd").write_text("reader:{PLAIN}secret\n")
    location = EXAMPLE.replace("8501", str(port)).replace("/etc/nginx", str(folder))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{ listen 127.0.0.1:{listening}; {location} }}
        }}
    """)
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        while nginx.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", listening)):
                break
            time.sleep(0.05)
        yield listening
        nginx.terminate()


def status(port, path, method="GET"):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path)
        return connection.getresponse().status


def websocket(port, host=PUBLIC, origin=f"https://{PUBLIC}"):
    address = f"ws://{host}/probes/_stcore/stream"
    return connect(address, sock=socket.create_connection(("127.0.0.1", port)), origin=origin)


def page_messages(stream, page):
    request = BackMsg()
    request.rerun_script.page_name = page
    stream.send(request.SerializeToString())
    messages = []
    while not messages or not messages[-1].HasField("script_finished"):
        messages.append(ForwardMsg.FromString(stream.recv(timeout=120)))
    return messages


def test_behind_the_proxy_links_pages_and_downloads_work(proxy_port):
    url = f"http://{PUBLIC}:{proxy_port}/probes"
    with sync_playwright() as playwright, launch(playwright) as browser:
        page = browser.new_page(http_credentials={"username": "reader", "password": "secret"})
        visit = Visit(page, url)
        response = page.goto(f"{url}/probe-quality?run=full&dataset=words")
        assert "default-src 'self'" in response.headers["content-security-policy"]
        visit.marks("Logistic regression")
        visit.main.get_by_test_id("stPopoverButton").first.click()
        with page.expect_download() as started:
            page.get_by_role("button", name="CSV").click()
        rows = Path(started.value.path()).read_text()
        assert "words" in rows
        assert "cities" not in rows
        visit.open("Conflict AUC")
        assert page.url.startswith(f"{url}/conflict-auc")
        assert "Live probe" not in page.get_by_test_id("stSidebarNav").inner_text()
    assert visit.outside_requests == visit.script_errors == []


@pytest.mark.parametrize("path", ["", "probe-quality", "_stcore/stream", "media/a.csv"])
def test_nothing_is_served_without_the_password(proxy_port, path):
    assert status(proxy_port, f"/probes/{path}") == 401


def test_the_proxy_passes_on_a_body_of_the_size_that_uploads_may_have(proxy_port):
    def answer(size):
        login = f"Basic {b64encode(b'reader:secret').decode()}"
        headers = {"Authorization": login, "Content-Length": size, "Expect": "100-continue"}
        with closing(HTTPConnection("127.0.0.1", proxy_port)) as connection:
            connection.request("PUT", "/probes/_stcore/upload_file/session/file", headers=headers)
            return connection.sock.recv(12)[-3:]

    assert answer(UPLOAD_MEGABYTES * 2**20 + 1000) == b"100"
    assert answer(2 * UPLOAD_MEGABYTES * 2**20) == b"413"


def test_uploads_and_metrics_are_refused_and_health_needs_no_prefix(port):
    assert status(port, "/probes/_stcore/upload_file/session/file", "OPTIONS") == 403
    assert status(port, "/probes/_stcore/upload_file/session/file", "PUT") == 403
    assert status(port, "/probes/_stcore/metrics") == 403
    assert status(port, "/health") == status(port, "/probes/") == 200


@pytest.mark.parametrize("foreign", [{"host": "other.test"}, {"origin": "https://other.test"}])
def test_only_the_public_name_opens_the_websocket(port, foreign):
    with pytest.raises(InvalidStatus), websocket(port, **foreign):
        pass


def test_no_message_to_a_visitor_holds_a_path_of_this_machine(port, full, tmp_path_factory):
    assert str(tmp_path_factory.getbasetemp()) in full.info.model
    with websocket(port) as stream:
        stream.send(BackMsg(load_git_info=True).SerializeToString())
        stream.send(BackMsg(file_urls_request={"file_names": ["a"]}).SerializeToString())
        messages = page_messages(stream, "")
        (menu,) = (message.navigation for message in messages if message.HasField("navigation"))
        for page in menu.app_pages:
            messages += page_messages(stream, page.url_pathname)
    kinds = {message.WhichOneof("type") for message in messages}
    assert not kinds & {"git_info_changed", "file_urls_response"}
    assert not any(message.delta.new_element.HasField("file_uploader") for message in messages)
    sent = b"".join(message.SerializeToString() for message in messages).decode(errors="replace")
    assert "Findings" in sent
    assert "Some results here cannot be shown" in sent
    assert "private.duckdb" not in sent
    for folder in (tmp_path_factory.getbasetemp(), Path(probescope.__file__).parents[1]):
        assert str(folder) not in sent
