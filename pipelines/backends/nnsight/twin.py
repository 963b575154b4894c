"""A user's loaded model: finding it in its wrappers, and a twin of it that we may change."""

import copy
from collections.abc import Iterator
from types import MethodType
from typing import Any

import torch
from nnsight.intervention.envoy import Envoy
from torch import nn
from transformers import PreTrainedModel

from probescope.errors import ProbescopeError

_HOOKS = ("_forward_pre_hooks", "_forward_hooks")


def unwrap(given: Any) -> tuple[Any, Any]:
    """The transformers model inside nnsight, peft or torch.compile, and nnsight's tokenizer."""
    model, tokenizer = given, None
    if isinstance(model, Envoy):
        if model._edits:
            raise ProbescopeError(
                "The nnsight model has edits, which apply in its own traces alone. Call "
                "clear_edits(), and make the change in its weights or with a forward hook."
            )
        if not getattr(model, "dispatched", True):
            model.dispatch()
        model, tokenizer = model._module, getattr(model, "tokenizer", None)
    model = getattr(model, "_orig_mod", model)
    if hasattr(model, "get_base_model") and not model.active_peft_config.is_prompt_learning:
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise ProbescopeError(
            f"A {type(model).__name__} is not a language model that can be read. Give a name, a "
            "folder, or what AutoModelForCausalLM or nnsight's TransformersModel has loaded."
        )
    return model, tokenizer


def make_twin(model: Any, *, hooked: bool = True) -> Any:
    """New modules and settings around the same memory, which nothing may write to in place."""
    shared: dict[int, Any] = {}
    for module in model.modules():
        for weights in module.parameters(recurse=False):
            shared[id(weights)] = nn.Parameter(weights.detach(), requires_grad=False)
        for value in (*module.buffers(recurse=False), *vars(module).values()):
            if isinstance(value, torch.Tensor):
                shared[id(value)] = value.detach()
        shared |= {id(hook): hook for kind in _HOOKS for hook in getattr(module, kind).values()}
    try:
        twin = copy.deepcopy(model, shared).eval()
    except (TypeError, RuntimeError, copy.Error) as error:
        raise ProbescopeError(
            f"The model holds something that cannot be copied ({error}). Remove that from it."
        ) from error
    vars(twin).pop("generate", None)  # that of a watch, which holds the user's model
    if type(vars(twin).get("forward")).__module__.startswith("nnsight."):
        # The whole model's `forward` is wrapped next, which nnsight would take for a mistake.
        twin.forward = MethodType(vars(twin).pop("__nnsight__").original, twin)
    for module in () if hooked else twin.modules():
        for kind in _HOOKS:
            getattr(module, kind).clear()
        if _is_patched(module):
            del module.forward
    # Other kernels take no tree's mask, or no float32.
    if twin.config._attn_implementation not in ("eager", "sdpa"):
        twin.set_attn_implementation("sdpa")
    return twin


def hooked_modules(model: Any) -> Iterator[str]:
    """Those that run code of the user's: a hook, or a replaced `forward`."""
    for name, module in model.named_modules():
        hooks = (hook for kind in _HOOKS for hook in getattr(module, kind).values())
        if _is_patched(module) or not all(map(_only_observes, hooks)):
            yield name or type(model).__name__


def _only_observes(hook: Any) -> bool:
    return str(getattr(hook, "__module__", "")).startswith(("transformers.", "probescope."))


def _is_patched(module: Any) -> bool:
    """nnsight and accelerate wrap `forward` too, and call what they found there."""
    own = vars(module)
    forward = own.get("forward")
    if type(forward).__module__.startswith("nnsight."):
        forward = own["__nnsight__"].original
    if "_hf_hook" in own:
        forward = own["_old_forward"]
    return forward is not None and getattr(forward, "__func__", forward) is not type(module).forward
