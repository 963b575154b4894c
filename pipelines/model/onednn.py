"""Linear layers through oneDNN, whose float32 products on x86 are up to twice as fast as MKL's."""

import platform

import torch
from torch import nn


class _OneDnnLinear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.numel():
            return super().forward(input)
        product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            input, self.weight, self.bias, "none", [], ""
        )
        return product


def use_onednn(model: nn.Module) -> None:
    """Switch a CPU model's float32 layers over in place. The weights stay as they are."""
    if torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64"):  # type: ignore[no-untyped-call]
        for module in model.modules():
            if type(module) is nn.Linear and module.weight.dtype == torch.float32:
                module.__class__ = _OneDnnLinear
