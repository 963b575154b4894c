"""Editing key-value caches without copying them whole."""

import numpy as np
import torch
from transformers import Cache, DynamicLayer

from probescope.pipelines.backends.nnsight.devices import Indices
from probescope.probes.arrays import Ints

_LEAST_SPARE_POSITIONS = 64


class InPlaceCache(Cache):  # type: ignore[misc]
    """For full attention. The usual cache is copied at each step, at the cost of a second step."""

    def __init__(self) -> None:
        super().__init__(layer_class_to_replicate=_InPlaceLayer)

    @torch.inference_mode()
    def keep_positions(self, positions: Ints) -> None:
        kept = Indices(positions)
        for layer in self.layers:
            if layer.is_initialized:
                layer.keep(kept[layer.keys.device])

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        """Row `i` becomes a copy of row `beam_idx[i]`."""
        numbers = beam_idx.cpu().numpy()
        parents = Indices(numbers)
        moved = Indices(np.flatnonzero(numbers != np.arange(len(numbers))))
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
