"""Float32 products on an x86 processor, through oneDNN with weights packed beforehand.

The operators are private to torch. No public way comes near them for few rows: see
docs/performance.md.
"""

import platform

import torch
from torch import Tensor, nn

from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.backends.nnsight.arithmetic import is_narrow

_TYPICAL_ROWS = 128


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, *, copy: bool = True) -> None:
        super().__init__()
        self.bias = linear.bias
        pack = torch.ops.mkldnn._reorder_linear_weight
        self.packed = pack(linear.weight, _TYPICAL_ROWS) if copy else linear.weight

    @property
    def weight(self) -> Tensor:
        """For the few families that read a layer's weights instead of calling it."""
        dense: Tensor = self.packed.to_dense()
        return dense

    def forward(self, input: Tensor) -> Tensor:
        if not input.numel():
            return input.new_empty((*input.shape[:-1], self.packed.shape[0]))
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            input, self.packed, self.bias, "none", [], ""
        )
        return product


class _FusedGated(nn.Module):
    """The activation and the gating are applied while each product is still in registers."""

    def __init__(self, gate: _PackedLinear, up: _PackedLinear, down: _PackedLinear) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = gate, up, down

    def forward(self, input: Tensor) -> Tensor:
        linear, gate, up = torch.ops.mkldnn._linear_pointwise, self.gate_proj, self.up_proj
        opened = linear(input, gate.packed, gate.bias, "swish", [], "")
        return self.down_proj.forward(linear.binary(input, opened, up.packed, up.bias, "mul"))


def use_onednn(model: nn.Module) -> None:
    """Switch a CPU model's linear layers over, one at a time, so that memory does not double."""
    if platform.machine() not in ("x86_64", "AMD64") or not _onednn_works():
        return
    # Beside 16-bit blocks, a second copy of a tied head would be a sixth more memory.
    narrow = any(map(is_narrow, model.parameters()))
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        if isinstance(linear, nn.Linear) and linear.weight.dtype == torch.float32:
            model.set_submodule(name, _PackedLinear(linear, copy=not narrow))
    for name, module in list(model.named_modules()):
        if anatomy.is_plain_gated_mlp(module):
            parts = module.gate_proj, module.up_proj, module.down_proj
            if all(isinstance(part, _PackedLinear) for part in parts):
                model.set_submodule(name, _FusedGated(*parts))


@torch.no_grad()
def _onednn_works() -> bool:
    """The operators are private to torch, so any version or build may lack them or change them."""
    values = torch.linspace(-1, 1, 64).reshape(8, 8)
    linear = nn.Linear(8, 8, bias=False, device="meta")
    linear.weight = nn.Parameter(values)
    try:
        packed = _PackedLinear(linear)
        fused = _FusedGated(packed, packed, packed)(values)
    except (AttributeError, RuntimeError, TypeError):
        return False
    expected = linear(nn.functional.silu(linear(values)) * linear(values))
    return bool((fused - expected).norm() < 10 * torch.finfo(torch.float32).eps * expected.norm())
