"""A Hugging Face Hub that answers from folders, inside the client, so that no socket is opened."""

import hashlib
import re
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.utils._http import default_client_factory

TOKEN = "hf_granted"
_PATH = re.compile(
    r"/(?:api/models/)?(?P<repo>[^/]+/[^/]+)"
    r"(?:/(?P<verb>resolve|revision|tree)/(?P<revision>[^/]+)(?:/(?P<file>.+))?)?"
)


class Hub:
    def __init__(self):
        self.repos, self.gated, self.requests, self.reachable = {}, set(), [], True
        self.is_mirror = False  # which says no more of a missing file than 404
        self.lists_files = True
        self.failures = {}  # for a file's name, the statuses that its next requests get

    def push(self, repo, folder, branch="main"):
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.repos.setdefault(repo, {}).update(dict.fromkeys((branch, commit), (commit, files)))
        return commit

    def answer(self, request):
        self.requests.append(request)
        if not self.reachable:
            raise httpx2.ConnectError("unreachable")
        asked = _PATH.fullmatch(request.url.path)
        if not asked or asked["repo"] not in self.repos:
            return _refusal(404, "RepoNotFound")
        if (revision := asked["revision"] or "main") not in self.repos[asked["repo"]]:
            return _refusal(404, "RevisionNotFound")
        commit, files = self.repos[asked["repo"]][revision]
        if status := next(self.failures.get(asked["file"], iter(())), None):
            return httpx2.Response(status)
        if asked["verb"] == "tree" and not self.lists_files:
            return httpx2.Response(503)
        if asked["verb"] == "tree":
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": _etag(data)}
                for name, data in files.items()
            ]
            return httpx2.Response(200, json=[] if asked["file"] else entries)
        if asked["verb"] != "resolve":
            return httpx2.Response(200, json={"id": asked["repo"], "sha": commit})
        if asked["repo"] in self.gated and TOKEN not in request.headers.get("authorization", ""):
            return _refusal(401, "GatedRepo")
        if asked["file"] not in files and self.is_mirror:
            return httpx2.Response(404)
        if asked["file"] not in files:
            return _refusal(404, "EntryNotFound", {"X-Repo-Commit": commit})
        data = files[asked["file"]]
        headers = {"X-Repo-Commit": commit, "ETag": _etag(data), "Content-Length": str(len(data))}
        return httpx2.Response(200, headers=headers, content=data * (request.method == "GET"))


@contextmanager
def mock_hub(home):
    hub = Hub()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(home / "hub"))
        patch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(home / "token"))
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        no_waiting = SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None})
        patch.setattr("huggingface_hub.utils._http.time", no_waiting)
        patch.delenv("HF_TOKEN", raising=False)
        transport = httpx2.MockTransport(hub.answer)
        huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
        try:
            yield hub
        finally:
            huggingface_hub.set_client_factory(default_client_factory)


def _refusal(status, code, headers=None):
    return httpx2.Response(status, headers={"X-Error-Code": code} | (headers or {}))


def _etag(data):
    return hashlib.sha1(data).hexdigest()
