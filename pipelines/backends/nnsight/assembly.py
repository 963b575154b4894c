"""From a model's files to a network that has been tried. Importing this takes seconds."""

from typing import Any

import torch

from probescope.pipelines.backends.nnsight import anatomy, arithmetic, devices
from probescope.pipelines.backends.nnsight.adapter import apply_adapter
from probescope.pipelines.backends.nnsight.attention import choose_kernels
from probescope.pipelines.backends.nnsight.loading import load_weights
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.source import ModelFiles, explaining_failures
from probescope.pipelines.backends.nnsight.tokens import Tokens
from probescope.pipelines.backends.nnsight.trials import try_fast_ways


def placed_model(
    base: ModelFiles,
    adapter: ModelFiles | None,
    config: Any,
    own_code: bool,
    dtype: str,
    device: str,
    device_map: str | None,
) -> Any:
    exact = dtype == "float32"
    model = load_weights(base, config, "float32" if exact else "auto", own_code)
    if not exact:
        arithmetic.narrow_matrices(model, getattr(torch, dtype))
    if adapter:
        model = apply_adapter(model, adapter)
    arithmetic.multiply_narrowly(model)
    places = devices.read_device_map(device_map, "auto") if device_map else None
    with explaining_failures((adapter or base).name):
        devices.place(model, device, places)
    if any(source and source.commit is None for source in (base, adapter)):
        devices.detach_from_files(model)
    return model


def tried_network(model: Any, tokens: Tokens, own_code: bool, key: object = None) -> Network:
    """Of a model in place. What its trials show is remembered under the `key`, if any."""
    if own_code:
        anatomy.rename_cache(model)
    choose_kernels(model)
    network = Network(model)
    network.trials_key = key
    try_fast_ways(network, lambda text: tokens.encode(text).ids)
    return network
