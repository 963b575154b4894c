"""A run's direction as a GGUF control vector, for llama.cpp."""

from pathlib import Path

import numpy as np
from gguf import GGUFWriter

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.steering.effects import find_direction, sigma_and_direction
from probescope.pipelines.services.exchange.probe_file import CARD_KEY, fitted_digests, public_name
from probescope.pipelines.services.exchange.stated import MODEL_HINT
from probescope.pipelines.services.run_model import model_type_of


def write_control_vector(
    run: Run,
    path: Path,
    *,
    dataset: str | None = None,
    direction: str = "sawmil_true",
    source: str | None = None,
    rule: str | None = None,
    layer: int | None = None,
) -> str:
    """Write the vector that `probescope steer` adds at a dose of 1, and describe it."""
    dataset, along = find_direction(run, dataset, direction, source, rule, layer)
    # llama.cpp adds direction.N to the output of block N, counted from 0 as here, but given a
    # direction.0 it logs an error and runs unsteered.
    if along.layer == 0:
        raise ProbescopeError("llama.cpp cannot steer layer 0. Choose another with --layer.")
    sigma, steer = sigma_and_direction(run, dataset, along)
    info = run.info
    facts = {
        "model": public_name(str(info.model))[0],
        "model_revision": info.model_revision,
        "direction": along.direction,
        "source": along.source,
        "rule": along.rule,
        "strength_1": f"one standard deviation of the calibration rows of {dataset}",
        "fitted_on": " ".join(sorted(fitted_digests(run, along.source))),
    }
    try:
        model_type = model_type_of(run)
    except ProbescopeError:  # An export needs no model, and repeng takes any hint.
        model_type = None
    writer = GGUFWriter(path, "controlvector")
    try:
        writer.add_string(MODEL_HINT, model_type or str(facts["model"]))
        writer.add_uint32("controlvector.layer_count", 1)
        for key, value in facts.items():
            if value:
                writer.add_string(f"{CARD_KEY}.{key}", value)
        writer.add_tensor(f"direction.{along.layer}", (sigma * steer).astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()
    of_rule = f" ({along.rule} rule)" if along.rule else ""
    unknown = ". The model could not be opened, so the file's model_hint is its name, not its type"
    return (
        f"{along.direction} of {along.source}{of_rule} at layer {along.layer}. Strength 1 adds one "
        f"standard deviation of {dataset}, a length of {sigma:.3g}{'' if model_type else unknown}"
    )
