"""The functions that `import probescope` offers. Heavy imports wait until they are needed."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from probescope.errors import ProbescopeError

if TYPE_CHECKING:
    from probescope.db.results import Results
    from probescope.probes.arrays import Floats


def open(path: str | Path) -> "Results":
    """Open a run file or a results folder, whose `table(name)` and `sql(query)` give DataFrames."""
    from probescope.db.results import Results

    return Results(Path(path))


def extract(model: str | Path, texts: Sequence[str], layers: Sequence[int]) -> list["Floats"]:
    """For each text, a float32 array of shape (layers, the text's own tokens, hidden size).

    Layer `l` is the output of block `l`, counted from 0, before the final norm. A BOS token that
    the tokenizer adds goes through the model, and is left out of the result.
    """
    import numpy as np

    from probescope.pipelines.cache import DiskCache
    from probescope.pipelines.cached_model import CachedModel, open_checkpoint
    from probescope.pipelines.progress import Progress
    from probescope.pipelines.requests import Reading

    if isinstance(texts, str) or not all(isinstance(text, str) and text for text in texts):
        raise ProbescopeError("Give a list of texts, none of them empty.")
    if not len(layers):
        raise ProbescopeError("Give a list of one layer or more, counted from 0.")
    if not len(texts):
        return []
    cached = CachedModel(open_checkpoint(str(model)), DiskCache(), Progress())
    encoded = [cached.tokens.statement(text) for text in texts]
    readings = cached.read([Reading(each.ids, each.own) for each in encoded], layers, "Reading")
    shape = (cached.checkpoint.hidden_size,)
    arrays = [np.empty((len(layers), len(each.own), *shape), np.float32) for each in encoded]
    for position, layer in enumerate(layers):
        bags = readings.bags(layer)
        for array, rows in zip(arrays, np.split(bags.index, bags.offsets[1:-1]), strict=True):
            array[position] = bags.tokens[rows]
    return list(arrays)
