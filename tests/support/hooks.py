"""The reference for the model layer: one text at a time, with ordinary PyTorch hooks."""

import numpy as np
import torch


def blocks(model):
    lists = (part for name, part in model.named_modules() if name.endswith((".h", ".layers")))
    depth = model.config.get_text_config().num_hidden_layers
    return next(part for part in lists if len(part) == depth)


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
