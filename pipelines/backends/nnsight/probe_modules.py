"""A user's torch module as a probe: the weights of a linear one, or else a function on arrays."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from probescope.probes.arrays import Floats

_SQUASHING = (nn.Sigmoid, nn.Softmax, nn.LogSoftmax)
_IDLE = (nn.Dropout, nn.Identity, nn.Flatten)


def linear_weights(module: Any) -> tuple[Floats, Floats] | None:
    """(outputs, hidden size) and (outputs,), if it comes down to one `Linear`."""
    steps = [step for step in _steps(module) if type(step) not in _IDLE]
    if [type(step) for step in steps] != [nn.Linear]:
        return None
    weight, bias = steps[0].weight, steps[0].bias
    return _array(weight), _array(torch.zeros(len(weight)) if bias is None else bias)


def as_function(module: Any) -> Callable[[Floats], Any]:
    """It runs a copy, in evaluation mode, so that the user's module stays as it is."""
    own = copy.deepcopy(nn.Sequential(*_steps(module))).eval().float()
    device = next((weights.device for weights in own.parameters()), None)

    @torch.inference_mode()
    def apply(activations: Floats) -> Any:
        return own(torch.tensor(activations, dtype=torch.float32, device=device))

    return apply


def _steps(module: Any) -> list[Any]:
    """Without a last sigmoid or softmax."""
    steps = list(module) if type(module) is nn.Sequential else [module]
    return steps[:-1] if steps and isinstance(steps[-1], _SQUASHING) else steps


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
