"""How a model's matrices are multiplied. All else is computed in float32.

With a 16-bit dtype, only the matrices are held and multiplied in 16 bits. Run wholly in 16 bits, a
model rounds its residual stream at every sum. A steering effect is a small difference that even the
products' rounding moves, so it is computed `precisely`. See docs/precision.md.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers  # Its models are slow to import, and choosing a device needs none.
from accelerate import init_empty_weights
from torch import Tensor, nn
from torch.nn.utils import parametrize

from probescope.pipelines.backends.nnsight import anatomy
from probescope.probes.arrays import Ints


@dataclass(frozen=True)
class _Anchors:
    """Rows that are multiplied precisely, so that the others need only their small differences."""

    rows: Tensor
    nearest: Tensor  # for every row, its place in `rows`


# False: one product. True: three. Anchors: three for those, and one for the rest.
_precision: ContextVar[bool | _Anchors] = ContextVar("precision", default=False)


@contextmanager
def precisely(alike: Ints | None = None) -> Iterator[None]:
    """Have 16-bit products come close to float32's.

    `alike` gives rows of nearly equal states one number. That saves time, and is right for any.
    """
    precision: bool | _Anchors = True
    if alike is not None:
        _, rows, nearest = np.unique(alike, return_index=True, return_inverse=True)
        if 2 * len(rows) < len(alike):
            precision = _Anchors(torch.from_numpy(rows), torch.from_numpy(nearest))
    token = _precision.set(precision)
    try:
        yield
    finally:
        _precision.reset(token)


def round_from_here(*hook_arguments: object) -> None:
    """A forward hook that ends `precisely` for the rest of its pass."""
    _precision.set(False)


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
        *(
            next(part.parameters())
            for part in model.modules()
            if isinstance(part, transformers.PreTrainedModel)
        ),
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
        if not exactly and (dtype := _narrow_mlp_dtype(module)):
            module.register_forward_pre_hook(partial(_round_input, dtype))
            module.register_forward_hook(lambda module, inputs, output: output.float())
        for name, weights in list(module.named_parameters(recurse=False)):
            if is_narrow(weights):
                parametrize.register_parametrization(module, name, _AsFloat32(exactly), unsafe=True)


def _narrow_mlp_dtype(module: Any) -> torch.dtype | None:
    """Of a gated MLP with three narrow matrices alone. A second rounding would erase an adapter."""
    if anatomy.is_plain_gated_mlp(module):
        parts = module.gate_proj, module.up_proj, module.down_proj
        if all(type(part) is nn.Linear and is_narrow(part.weight) for part in parts):
            return next(module.parameters()).dtype  # type: ignore[no-any-return]
    return None


def _round_input(dtype: torch.dtype, module: Any, inputs: tuple[Tensor, ...]) -> Any:
    """The MLP's wide middle then stays narrow. To widen and narrow it is a tenth slower."""
    return inputs if _precision.get() else tuple(each.to(dtype) for each in inputs)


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
    if weights.ndim != 2 or states.ndim < 2:
        return states @ weights.float()
    rows, precision = states.flatten(0, -2), _precision.get()
    if not precision:
        product = (rows.to(weights.dtype) @ weights).to(rows.dtype)
    elif isinstance(precision, _Anchors) and len(precision.nearest) == len(rows):
        anchors, nearest = rows[precision.rows], precision.nearest.to(rows.device)
        differences = anchors.index_select(0, nearest)
        torch.sub(rows, differences, out=differences)
        product = _three_products(anchors, weights).index_select(0, nearest)
        product += differences.to(weights.dtype) @ weights
    else:
        product = _three_products(rows, weights)
    return product.view(*states.shape[:-1], weights.shape[1])


def _three_products(rows: Tensor, weights: Tensor) -> Tensor:
    """One would round both what it takes and what it gives."""
    rounded = rows.to(weights.dtype)
    product = rounded @ weights
    # `addmm` sums in float32 and rounds last, so this is what the first product lost.
    lost = torch.addmm(product, rounded, weights, beta=-1)
    lost.addmm_((rows - rounded).to(weights.dtype), weights)
    return product.float().add_(lost)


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
