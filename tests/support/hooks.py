"""The reference for the model layer: one text at a time, with ordinary PyTorch hooks."""

import numpy as np
import torch


def blocks(model):
    body = model.base_model
    return body.h if hasattr(body, "h") else body.layers


def hooked_pass(model, ids, steer=None):
    """Every block's output (layers, tokens, hidden) and the log-probabilities (tokens, vocabulary).

    `steer` is (layer, position, vector).
    """
    outputs = []

    def hook(module, inputs, output):
        state = output[0] if isinstance(output, tuple) else output
        if steer and steer[0] == len(outputs):
            state[0, steer[1]] += torch.as_tensor(steer[2], dtype=state.dtype)
        outputs.append(state[0].float().numpy().copy())

    handles = [block.register_forward_hook(hook) for block in blocks(model)]
    with torch.no_grad():
        logits = model(torch.tensor([ids]), use_cache=False).logits[0]
    for handle in handles:
        handle.remove()
    return np.stack(outputs), logits.double().log_softmax(-1).numpy()
