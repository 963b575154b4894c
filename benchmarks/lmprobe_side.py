"""Runs in lmprobe's own environment: reads FOLDER/job.json, and writes FOLDER/done.npz.

Its local backend is called batch by batch, which spares it its cache and its padding of the whole
set to one length.
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from lmprobe.extraction import ActivationExtractor
from transformers import logging


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    probes = torch.from_numpy(np.load(folder / "probes.npy"))
    logging.disable_progress_bar()
    torch.set_num_threads(job["threads"])
    extractor = ActivationExtractor(job["model"], "cpu", "all", dtype=torch.float32)
    layers = extractor.layer_indices
    extractor.extract_batch(job["batches"][0][:2], layers)  # loads the model
    seconds, sketches = 0.0, []
    for texts in job["batches"]:
        start = perf_counter()
        activations, mask = extractor.extract_batch(texts, layers)
        seconds += perf_counter() - start
        sketches.append(activations[mask.bool()].unflatten(1, (len(layers), -1)) @ probes)
    np.savez(folder / "done.npz", seconds=seconds, sketch=torch.cat(sketches).numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
