"""Editing key-value caches without copying them whole."""

from typing import Any

import torch
from transformers import Cache, DynamicLayer

_LEAST_SPARE_POSITIONS = 64


def keep_positions(cache: Any, positions: torch.Tensor) -> None:
    """Cut an `in_place_cache` down to some of its positions."""
    for layer in cache.layers:
        if layer.is_initialized:
            layer.keep(positions)


def in_place_cache() -> Any:
    """For full attention. The usual cache is copied at each step, at the cost of a second step."""
    return Cache(layer_class_to_replicate=_InPlaceLayer)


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

    def reorder_cache(self, parents: torch.Tensor) -> None:
        if len(parents) > len(self._buffers[0]):
            self._hold(self.keys[parents], self.values[parents], 0)
            return
        moved = torch.nonzero(parents != torch.arange(len(parents), device=parents.device))[:, 0]
        keys, values = self.keys[parents[moved]], self.values[parents[moved]]
        self._view(len(parents), keys.shape[2])
        self.keys[moved], self.values[moved] = keys, values

    @torch.inference_mode()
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
