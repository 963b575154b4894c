"""Which model an object in memory is. Its name does not say: it may have been trained since."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
import xxhash
from accelerate import init_empty_weights
from safetensors import safe_open
from transformers.core_model_loading import revert_weight_conversion

from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.backends.nnsight.source import (
    INDEX,
    WEIGHTS,
    ModelFiles,
    downloaded_commits,
    explaining_failures,
)
from probescope.pipelines.core.backend import IN_MEMORY

# Settings and attributes that change no activation, and that loading or training often sets.
_IDLE = {
    *("_name_or_path", "name_or_path", "architectures", "transformers_version", "dtype"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "padding_idx", "use_cache", "return_dict"),
    *("output_attentions", "output_hidden_states", "training", "gradient_checkpointing"),
}
# peft's switches. Other private attributes are bookkeeping.
_SWITCHES = ("_active_adapter", "_disable_adapters")


@dataclass(frozen=True, eq=False)
class Origin:
    """A loaded model's contents, the files that it came from, and whether it still matches them."""

    given_name: str
    contents: str
    files: Checkpoint | None
    difference: str | None
    model_type: str
    n_layers: int
    hidden_size: int

    @property
    def name(self) -> str:
        name = self.files.name if self.files else self.given_name
        return name + " (in memory)" * bool(self.difference)

    @property
    def revision(self) -> str:
        return (
            self.files.revision if self.files and not self.difference else IN_MEMORY + self.contents
        )

    def has_revision(self, revision: str) -> bool:
        as_saved = self.files and not self.difference and self.files.has_revision(revision)
        return bool(as_saved) or revision == IN_MEMORY + self.contents


_origins: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()


def origin_of(model: Any, trust_remote_code: bool = False) -> Origin:
    """As the model is now. Its files are read again only if its contents have changed."""
    if any(weights.is_meta for weights in model.parameters()):
        raise ProbescopeError(
            "Some of the model's weights are offloaded. Give its name, with a device_map."
        )
    contents, config = _model_digest(model), model.config
    if model not in _origins or _origins[model].contents != contents:
        _origins[model] = Origin(
            model.name_or_path or type(model).__name__,
            contents,
            *_compare(model, trust_remote_code),
            config.model_type,
            anatomy.n_layers(config),
            anatomy.hidden_size(config),
        )
    return _origins[model]


def _compare(model: Any, trusted: bool) -> tuple[Checkpoint | None, str | None]:
    name, files, found = model.name_or_path, None, None
    if not name:
        return None, "it was not loaded from files"
    commits: Sequence[str | None] = downloaded_commits(name)
    try:
        # transformers does not record which revision it loaded.
        for commit in commits or [None]:
            files = Checkpoint(name, commit, "cpu", trust_remote_code=trusted)
            with explaining_failures(name):
                found = next(_differences(model, files._base, files._config), None)
            if not (found := found or (files.base_name and "its adapter")):
                return files, None
    except ProbescopeError as error:
        return files, f"its files cannot be read ({error})"
    return files, f"it does not match its files in {found}"


def _model_digest(model: Any) -> str:
    """Of every weight, table and setting. An edit through `.data` leaves no cheaper trace."""
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    hashes = {name: tensor_digest(tensor) for name, tensor in tensors.items()}
    return digest(hashes, repr(sorted(_layout(model).items())), repr(_settings(model.config)))


def tensor_digest(tensor: torch.Tensor) -> str:
    data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return f"{tensor.dtype} {tuple(tensor.shape)} {xxhash.xxh3_128_hexdigest(data.data)}"


def _differences(model: Any, files: ModelFiles, config: Any) -> Iterator[str]:
    """The settings, modules and tensors in which it departs from its files, beyond its dtype."""
    held, saved = _settings(model.config), _settings(config)
    yield from (f"the setting {key}" for key in held | saved if held.get(key) != saved.get(key))
    with init_empty_weights(include_buffers=False), torch.random.fork_rng(devices=[]):
        fresh = type(model)._from_config(copy.deepcopy(config), dtype=torch.float32)
    held, built = _layout(model), _layout(fresh)
    yield from (name for name in built if held.get(name) != built[name])
    state, tables = model.state_dict(), dict(model.named_buffers())
    yield from state.keys() ^ fresh.state_dict().keys()
    for name, table in fresh.named_buffers():
        if name not in state and not _is_rounded(tables.get(name), table):
            yield name
    yield from _other_weights(model, state, files)


def _other_weights(model: Any, state: dict[str, torch.Tensor], files: ModelFiles) -> Iterator[str]:
    """The files are read a tensor at a time, and none is downloaded."""
    shards = [WEIGHTS]
    if not (files.folder / WEIGHTS).is_file() and (files.folder / INDEX).is_file():
        shards = files.settings(INDEX)["weight_map"].values()
    paths = {files.folder / shard for shard in shards}
    opened: list[Any] = [safe_open(path, "pt") for path in paths if path.is_file()]
    prefix = f"{model.base_model_prefix}."
    stored = {key.removeprefix(prefix): (file, key) for file in opened for key in file.keys()}  # noqa: SIM118
    tied: dict[int, list[str]] = {}
    state = revert_weight_conversion(model, state)  # under the names that the files have
    for name, tensor in state.items():
        tied.setdefault(tensor.data_ptr(), []).append(name)
    for names in tied.values():
        found = [stored[key] for name in names if (key := name.removeprefix(prefix)) in stored]
        same = (_is_rounded(state[names[0]], file.get_tensor(key)) for file, key in found)
        if not (found and all(same)):
            yield names[0]


def _is_rounded(held: torch.Tensor | None, exact: torch.Tensor) -> bool:
    return held is not None and torch.equal(held.cpu(), exact.to(held.dtype))


def _settings(config: Any) -> dict[str, Any]:
    def active(settings: dict[Any, Any]) -> dict[str, Any]:
        kept = {str(key): value for key, value in settings.items() if key not in _IDLE}
        return {k: active(v) if isinstance(v, dict) else v for k, v in sorted(kept.items())}

    return active(config.to_dict())


def _layout(model: Any) -> dict[str, Any]:
    """Each module's class, and its plain attributes, such as a norm's epsilon."""
    layout: dict[str, Any] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if not type(module).__module__.startswith("nnsight."):
            layout[name] = type(module).__name__
            for key, value in vars(module).items():
                public = key in _SWITCHES or not (key.startswith("_") or key in _IDLE)
                if name and public and _is_plain(value):
                    layout[f"{name}.{key}"] = value
    return layout


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str)
