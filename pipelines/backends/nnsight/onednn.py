"""Float32 linear layers through oneDNN with pre-packed weights, which beats the default on x86."""

import platform

import torch
from torch import nn

_TYPICAL_ROWS = 128
# Exactly down(silu(gate(x)) * up(x)). Others have the same parts, and clamp or scale between them.
_PLAIN_GATED = {"LlamaMLP", "MistralMLP", "Olmo2MLP", "Olmo3MLP", "Qwen2MLP", "Qwen3MLP"}


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_ROWS)

    @property
    def weight(self) -> torch.Tensor:
        """For the few families that read a layer's weights instead of calling it."""
        dense: torch.Tensor = self.packed.to_dense()
        return dense

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.numel():
            return input.new_empty((*input.shape[:-1], self.packed.shape[0]))
        product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            input, self.packed, self.bias, "none", [], ""
        )
        return product


class _FusedGated(nn.Module):
    """The activation and the gating are applied while each product is still in registers."""

    def __init__(self, gate: _PackedLinear, up: _PackedLinear, down: _PackedLinear) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = gate, up, down

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        linear, gate, up = torch.ops.mkldnn._linear_pointwise, self.gate_proj, self.up_proj
        opened = linear(input, gate.packed, gate.bias, "swish", [], "")
        return self.down_proj.forward(linear.binary(input, opened, up.packed, up.bias, "mul"))


def use_onednn(model: nn.Module) -> None:
    """Switch a CPU model over in place, a layer at a time, so that memory does not double."""
    if platform.machine() not in ("x86_64", "AMD64") or not _works():
        return
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        if isinstance(linear, nn.Linear) and linear.weight.dtype == torch.float32:
            model.set_submodule(name, _PackedLinear(linear))
    for name, module in list(model.named_modules()):
        if type(module).__name__ in _PLAIN_GATED and module.config.hidden_act == "silu":
            parts = module.gate_proj, module.up_proj, module.down_proj
            if all(isinstance(part, _PackedLinear) for part in parts):
                model.set_submodule(name, _FusedGated(*parts))


@torch.no_grad()
def _works() -> bool:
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
