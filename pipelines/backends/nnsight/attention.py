"""Attention over a prefix tree: its mask, its kernel and its key-value cache.

A node sees only its ancestors, so a group of neighbouring nodes sees few of a pass's keys. The
groups become the rows of a batch, each with its own keys, which saves the scores that the mask
would throw away. In long texts the groups are larger, and each is a batch of its own.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, Cache, DynamicLayer

from probescope.pipelines.backends.nnsight.devices import DeviceIndices
from probescope.probes.arrays import Bools, Ints

_GROUP = 16
_LANES = 16  # keys past a multiple of this take the softmax's scalar path, at twice the total cost
_LONG_GROUP, _MOST_LONG_GROUPS = 128, 8
_GATHERING = 20  # to gather a key costs as much as to score it for this many queries

# All but cuDNN's, which builds a plan for each new shape and has been reported to go wrong.
_KERNELS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
    SDPBackend.OVERRIDEABLE,
]

_dense_attention = AttentionInterface()["sdpa"]
# torch's choice of kernels is the whole process's, so passes that overlapped would restore ours.
_choosing = threading.RLock()

_LEAST_SPARE_POSITIONS = 64


@dataclass(frozen=True)
class _Groups:
    queries: torch.Tensor  # (groups, size); the last query fills up the last group
    keys: torch.Tensor  # (groups, the most keys that a group sees)
    mask: torch.Tensor  # (groups, size, keys of the group)


def choose_kernels(model: Any) -> None:
    """For this model's passes alone. Afterwards torch's settings are as the user had them."""
    forward = model.forward

    @wraps(forward)
    def with_our_kernels(*args: Any, **kwargs: Any) -> Any:
        with _choosing, sdpa_kernel(_KERNELS):
            return forward(*args, **kwargs)

    model.forward = with_our_kernels


def tree_mask(sees: Bools, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A whole mask, which any attention can use, with its groups attached where they pay."""

    def additive(seen: Bools) -> torch.Tensor:
        # Eager attention adds the mask to its scores, so only this kind suits every kernel.
        mask = torch.zeros(seen.shape, dtype=dtype, device=device)
        return mask.masked_fill_(torch.as_tensor(~seen, device=device), torch.finfo(dtype).min)

    mask = additive(sees)[None, None]
    every = np.arange(len(sees))
    short = [np.pad(every, (0, -len(sees) % _GROUP), "edge").reshape(-1, _GROUP)]
    long = np.array_split(every[None], min(-(-len(sees) // _LONG_GROUP), _MOST_LONG_GROUPS), 1)
    ways = [[(queries, _seen_keys(sees, queries)) for queries in way] for way in (short, long)]
    batches = min(ways, key=_cost)
    if _cost(batches) < sees.size:
        mask.groups = [  # type: ignore[attr-defined]
            _Groups(
                torch.as_tensor(queries, device=device),
                torch.as_tensor(keys, device=device),
                additive(sees[queries[:, :, None], keys[:, None, :]]),
            )
            for queries, keys in batches
        ]
    return mask


def _seen_keys(sees: Bools, queries: Ints) -> Ints:
    """For each group, the keys that it sees, and then others to fill up its row."""
    needed = sees[queries].any(axis=1)
    most = needed.sum(axis=1).max()
    return np.argsort(~needed, axis=1, kind="stable")[:, : most + -most % _LANES].copy()


def _cost(batches: Sequence[tuple[Ints, Ints]]) -> int:
    return sum(keys.size * (queries.shape[1] + _GATHERING) for queries, keys in batches)


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *args: Any,
    **options: Any,
) -> Any:
    """Tensors are (1, heads, positions, head size). Any other mask takes transformers' own way.

    That includes a tree mask which the model has changed or moved, as a new tensor has no groups.
    """
    batches: list[_Groups] | None = getattr(attention_mask, "groups", None)
    if (
        batches is None
        or args
        or any(options.get(n) is not None for n in ("position_bias", "softcap"))
    ):
        return _dense_attention(module, query, key, value, attention_mask, *args, **options)

    def gathered(states: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        rows = states[0].transpose(0, 1).index_select(0, positions.flatten())
        return torch.unflatten(rows, 0, positions.shape).transpose(1, 2)

    heads, key_heads = query.shape[1], key.shape[1]

    def attended(groups: _Groups) -> torch.Tensor:
        count, size = groups.queries.shape
        # Heads that share their keys are stacked as further queries.
        output = torch.nn.functional.scaled_dot_product_attention(
            gathered(query, groups.queries).reshape(count, key_heads, -1, query.shape[-1]),
            gathered(key, groups.keys),
            gathered(value, groups.keys),
            attn_mask=groups.mask.repeat(1, heads // key_heads, 1)[:, None],
            scale=options.get("scaling"),
        )
        by_query = torch.unflatten(output, 2, (-1, size)).permute(0, 3, 1, 2, 4)
        return by_query.reshape(1, count * size, heads, -1)

    return torch.cat(list(map(attended, batches)), dim=1)[:, : query.shape[2]], None


# Under the usual name, because some families build their masks by the name of their attention.
AttentionInterface.register("sdpa", _attention)


class InPlaceCache(Cache):  # type: ignore[misc]
    """For full attention. The usual cache is copied at each step, at the cost of a second step."""

    def __init__(self) -> None:
        super().__init__(layer_class_to_replicate=_InPlaceLayer)

    @torch.inference_mode()
    def keep_positions(self, positions: Ints) -> None:
        kept = DeviceIndices(positions)
        for layer in self.layers:
            if layer.is_initialized:
                layer.keep(kept[layer.keys.device])

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        """Row `i` becomes a copy of row `beam_idx[i]`."""
        numbers = beam_idx.cpu().numpy()
        parents = DeviceIndices(numbers)
        moved = DeviceIndices(np.flatnonzero(numbers != np.arange(len(numbers))))
        for layer in self.layers:
            if layer.is_initialized:
                layer.reorder(parents[layer.keys.device], moved[layer.keys.device])


class _InPlaceLayer(DynamicLayer):  # type: ignore[misc]
    """`keys` and `values` are views of buffers that have room for more positions."""

    keys: torch.Tensor
    values: torch.Tensor

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *args: object, **kwargs: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self._hold(keys, values, 0)
            return self.keys, self.values
        rows, _, start, _ = self.keys.shape
        stop = start + keys.shape[2]
        if stop > self._buffers[0].shape[2]:
            self._hold(
                torch.cat([self.keys, keys], 2),
                torch.cat([self.values, values], 2),
                2 * keys.shape[2],
            )
        else:
            self._view(rows, stop)
            self.keys[:, :, start:], self.values[:, :, start:] = keys, values
        return self.keys, self.values

    def reorder(self, parents: torch.Tensor, moved: torch.Tensor) -> None:
        if len(parents) > len(self._buffers[0]):
            self._hold(self.keys[parents], self.values[parents], 0)
            return
        keys, values = self.keys[parents[moved]], self.values[parents[moved]]
        self._view(len(parents), keys.shape[2])
        self.keys[moved], self.values[moved] = keys, values

    def keep(self, positions: torch.Tensor) -> None:
        keys, values = self.keys[:, :, positions], self.values[:, :, positions]
        self._view(len(keys), len(positions))
        self.keys[:], self.values[:] = keys, values

    def _hold(self, keys: torch.Tensor, values: torch.Tensor, spare: int) -> None:
        padding = (0, 0, 0, max(spare, _LEAST_SPARE_POSITIONS))
        self._buffers = [torch.nn.functional.pad(held, padding) for held in (keys, values)]
        self._view(len(keys), keys.shape[2])

    def _view(self, rows: int, positions: int) -> None:
        self.keys, self.values = (buffer[:rows, :, :positions] for buffer in self._buffers)
