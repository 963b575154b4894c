"""Linear layers through oneDNN with pre-packed weights, which beats the default on x86."""

import platform

import torch
from torch import nn

_TYPICAL_ROWS = 128


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_ROWS)

    @property
    def weight(self) -> torch.Tensor:
        """For the few families that read a layer's weights instead of calling it."""
        dense: torch.Tensor = self._packed.to_dense()
        return dense

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.numel():
            return input.new_empty((*input.shape[:-1], self._packed.shape[0]))
        product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            input, self._packed, self.bias, "none", [], ""
        )
        return product


def use_onednn(model: nn.Module) -> None:
    """Switch a CPU model over in place, a layer at a time, so that memory does not double."""
    available = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    if not available or platform.machine() not in ("x86_64", "AMD64"):
        return
    dtypes = {torch.float32}
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        dtypes.add(torch.bfloat16)
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        if isinstance(linear, nn.Linear) and linear.weight.dtype in dtypes:
            model.set_submodule(name, _PackedLinear(linear))
