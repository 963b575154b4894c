"""What loading a run's model would download, found without importing torch."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from threading import Lock

from cachetools import TTLCache, cached

from probescope.db.reader import Run

_PATIENCE_SECONDS = 5
_WHOLE = ("adapter_model.safetensors", "model.safetensors")
_INDEX, _SHARDS = "model.safetensors.index.json", "model-*.safetensors"


@dataclass(frozen=True)
class Download:
    """Weights that are not on this machine."""

    model: str  # the repository, which for an adapter may be its base
    size: int | None  # in bytes; None if the Hub did not say
    with_base: bool = False  # it is an adapter, and only its files say which base it needs


def pending_download(run: Run) -> Download | None:
    """None if the weights are on disk, or if loading them will fail without any download."""
    name, revision = run.info.model, run.info.model_revision
    if name is None or revision is None or run.info.arrays or not find_spec("huggingface_hub"):
        return None
    commit, *bases = revision.removesuffix("+code").split("+")
    if not _is_here(name, commit):
        return Download(name, _size(name, commit), bool(bases))
    if bases:
        base = _settings(_folder(name, commit) / "adapter_config.json").get(
            "base_model_name_or_path"
        )
        if isinstance(base, str) and not _is_here(base, bases[0]):
            return Download(base, _size(base, bases[0]))
    return None


def _is_local(name: str, commit: str) -> bool:
    """A folder's revision is a digest, which is shorter than a commit."""
    return Path(name).is_absolute() or not re.fullmatch("[0-9a-f]{40}", commit)


def _folder(name: str, commit: str) -> Path:
    from huggingface_hub import constants

    if _is_local(name, commit):
        return Path(name)
    return Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots", commit)


def _is_here(name: str, commit: str) -> bool:
    folder = _folder(name, commit)
    if _is_local(name, commit) or any((folder / file).is_file() for file in _WHOLE):
        return True
    shards = _settings(folder / _INDEX).get("weight_map")
    return isinstance(shards, dict) and all((folder / f).is_file() for f in set(shards.values()))


def _settings(path: Path) -> dict[str, object]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _size(name: str, commit: str) -> int | None:
    """Of the weights that are still missing. A repository may hold them in several formats."""
    sizes = _listing(name, commit)
    whole = [file for file in _WHOLE if file in sizes]
    weights = whole[:1] or [file for file in sizes if fnmatch(file, _SHARDS)]
    folder = _folder(name, commit)
    return sum(sizes[file] for file in weights if not (folder / file).is_file()) or None


@cached(TTLCache(64, ttl=60), lock=Lock())
def _listing(name: str, commit: str) -> dict[str, int]:
    """Empty if the Hub does not answer. The client's own listing would wait for it without end."""
    from huggingface_hub import constants, get_session
    from huggingface_hub.utils import (  # type: ignore[attr-defined]  # It exports them lazily.
        build_hf_headers,
        httpx,
        validate_repo_id,
    )

    with suppress(httpx.HTTPError, OSError, ValueError, KeyError, TypeError):
        validate_repo_id(name)
        answer = get_session().get(
            f"{constants.ENDPOINT}/api/models/{name}/tree/{commit}",
            headers=build_hf_headers(),
            timeout=_PATIENCE_SECONDS,
        )
        return {entry["path"]: int(entry["size"]) for entry in answer.raise_for_status().json()}
    return {}
