"""How a model's matrices are multiplied. All else is computed in float32.

With a 16-bit dtype, only the matrices are held and multiplied in 16 bits. Run wholly in 16 bits, a
model rounds its residual stream at every sum, and a steering effect is a small difference that
this rounding moves. See docs/precision.md.

Float32 matrices on an x86 processor go through oneDNN, pre-packed, which beats torch's default.
"""

import copy
import platform
from collections.abc import Callable
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import PreTrainedModel

from probescope.pipelines.backends.nnsight import anatomy

_TYPICAL_ROWS = 128


def arithmetic_name(dtype: str) -> str:
    return dtype if dtype == "float32" else f"{dtype}-products"


def is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.bfloat16, torch.float16)


def widen(*tensors: Tensor) -> None:
    """In place, so that tied weights stay tied."""
    for tensor in filter(is_narrow, tensors):
        tensor.data = tensor.data.float()


def narrow_matrices(model: Any, dtype: torch.dtype) -> None:
    """Of a model that was loaded as it was saved. All else becomes float32, without rounding."""
    loaded = model.dtype
    _remake_tables(model)
    wide = {
        *model.get_input_embeddings().parameters(),
        # In 16 bits a logit near 20 moves in steps of 1/8, which would tie most judgements.
        *model.get_output_embeddings().parameters(),
        # transformers takes a model's dtype from its first parameter.
        *(next(part.parameters()) for part in model.modules() if isinstance(part, PreTrainedModel)),
    }
    widen(*wide, *model.buffers(), *(each for each in model.parameters() if each.ndim < 2))
    for weights in model.parameters():
        # A family may keep a delicate matrix in float32 among 16-bit ones.
        if weights not in wide and weights.ndim >= 2 and weights.dtype == loaded:
            weights.data = weights.data.to(dtype)


def multiply_narrowly(model: Any, *, exactly: bool = False) -> None:
    """Have the weights that are still narrow pass for float32, whatever module holds them.

    With `exactly`, each use widens them for a moment, and its product is float32 too.
    """
    for module in list(model.modules()):
        for name, weights in list(module.named_parameters(recurse=False)):
            if is_narrow(weights):
                parametrize.register_parametrization(module, name, _AsFloat32(exactly), unsafe=True)


def _remake_tables(model: Any) -> None:
    """Constants that a model computes when it is built, such as Gemma's scale, were rounded."""
    saved = model.state_dict()
    rounded = [n for n, table in model.named_buffers() if is_narrow(table) and n not in saved]
    if rounded:
        with init_empty_weights(include_buffers=False):
            exact = type(model)._from_config(copy.deepcopy(model.config), dtype=torch.float32)
        for name in rounded:
            table = model.get_buffer(name)
            table.data = exact.get_buffer(name).to(table.device)


class _AsFloat32(nn.Module):
    def __init__(self, exactly: bool) -> None:
        super().__init__()
        self.exactly = exactly

    def forward(self, weights: Tensor) -> Tensor:
        return weights.float() if self.exactly else weights.as_subclass(_Narrow)


class _Narrow(Tensor):
    """16-bit weights that say they are float32. Products use them as they are held.

    Anything else gets a float32 copy, so a use that is not foreseen here is slow and not wrong.
    """

    dtype = torch.float32

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if name in _VIEWS:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if name in _PRODUCTS:
            place, product = _PRODUCTS[name]
            if [at for at, each in enumerate(args) if isinstance(each, cls)] == [place]:
                held = args[place].as_subclass(Tensor)
                return product(*args[:place], held, *args[place + 1 :], **kwargs)
        return func(*_widened(args), **{key: _widened(each) for key, each in kwargs.items()})


def _widened(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_widened, argument))
    return argument.as_subclass(Tensor).float() if isinstance(argument, _Narrow) else argument


def _matmul(states: Tensor, weights: Tensor) -> Tensor:
    """Three 16-bit products, since one would round both what it takes and what it gives."""
    if weights.ndim != 2 or states.ndim < 2:
        return states @ weights.float()
    rows = states.flatten(0, -2)
    rounded = rows.to(weights.dtype)
    product = rounded @ weights
    # `addmm` sums in float32 and rounds last, so this is what the first product lost.
    lost = torch.addmm(product, rounded, weights, beta=-1)
    lost.addmm_((rows - rounded).to(weights.dtype), weights)
    return product.float().add_(lost).view(*states.shape[:-1], weights.shape[1])


def _linear(states: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _matmul(states, weights.T)
    return product if bias is None else product.add_(bias)


def _addmm(bias: Tensor, states: Tensor, weights: Tensor) -> Tensor:
    return _matmul(states, weights).add_(bias)


def _grouped_mm(states: Tensor, weights: Tensor, offs: Tensor, **unset: None) -> Tensor:
    """Each expert's rows end at its entry of `offs`."""
    assert all(option is None for option in unset.values())
    groups = enumerate(states.tensor_split(offs[:-1].tolist()))
    return torch.cat([_matmul(rows, weights[expert]) for expert, rows in groups if len(rows)])


def _embedding(ids: Tensor, weights: Tensor, *args: Any, **options: Any) -> Tensor:
    return nn.functional.embedding(ids, weights, *args, **options).float()


# `__get__` is any attribute, such as `shape` or `T`.
_VIEWS = {"__get__", "__getitem__", "data_ptr", "dim", "numel", "size", "t", "transpose"}
# By torch's name: which argument the weights are, and what takes the function's place.
_PRODUCTS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "linear": (1, _linear),
    "addmm": (2, _addmm),
    "matmul": (1, _matmul),
    "_grouped_mm": (1, _grouped_mm),
    "embedding": (1, _embedding),
}


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_ROWS)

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
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        if isinstance(linear, nn.Linear) and linear.weight.dtype == torch.float32:
            model.set_submodule(name, _PackedLinear(linear))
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
