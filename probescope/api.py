"""The functions that `import probescope` offers. Heavy imports wait until they are needed."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from probescope.errors import ProbescopeError

if TYPE_CHECKING:
    from probescope.db.results import Results
    from probescope.pipelines.analyses.audit.record import Audit
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
    from probescope.pipelines.services.exchange.calibrated import CalibratedProbe
    from probescope.probes.arrays import Floats


class Loading(TypedDict, total=False):
    """How a model is loaded. The keys are those of a study."""

    revision: str | None
    device: str
    dtype: str
    device_map: str | None
    trust_remote_code: bool


def open(path: str | Path) -> "Results":
    """Open a run file or a results folder, whose `table(name)` and `sql(query)` give DataFrames."""
    from probescope.db.results import Results

    return Results(Path(path).expanduser())


def fit_probe(
    model: str | Path,
    texts: Iterable[str],
    labels: Iterable[object],
    *,
    layers: Iterable[int] | None = None,
    probe: str = "sawmil",
    subjects: Iterable[str] | None = None,
    objects: Iterable[str] | None = None,
    alpha: float = 0.1,
    format: Literal["plain", "chat"] = "plain",
    seed: int = 0,
    **loading: Unpack[Loading],
) -> "CalibratedProbe":
    """Split the texts, fit at each layer, choose one on training rows, calibrate, and test.

    Labels are true, false and neither, in any spelling that a file may use. Texts with one subject
    stay in one split. An object is the words of a text that make it true or false.
    """
    from probescope.pipelines.backends.cached_model import open_checkpoint
    from probescope.pipelines.services.exchange.calibrated import fit_from_texts

    return fit_from_texts(
        partial(open_checkpoint, str(model), **loading),
        {"statement": texts, "label": labels, "subject": subjects, "object": objects},
        probe,
        {
            "model": str(model),
            "layers": layers,
            "seed": seed,
            "veracity": {"alpha": alpha, "format": format},
        },
    )


def load_probe(
    path: str | Path, model: str | Path | None = None, **loading: Unpack[Loading]
) -> "CalibratedProbe":
    """Open a saved or exported probe. Its model loads at the first `predict`.

    A model from a folder must be given as `model`, since the file holds no path.
    """
    from probescope.pipelines.backends.cached_model import open_checkpoint
    from probescope.pipelines.services.exchange.calibrated import CalibratedProbe
    from probescope.pipelines.services.exchange.probe_file import read_probe_file

    file = read_probe_file(Path(path).expanduser())
    card = file.card
    as_fitted: Loading = {"revision": card.model_revision, "dtype": card.dtype}

    def open_model() -> "Checkpoint":
        if model is None and card.model_is_folder:
            raise ProbescopeError(
                f"The probe was fitted on a model in a folder called {card.model}. Say where that "
                'is: load_probe(path, model="FOLDER").'
            )
        return open_checkpoint(str(model or card.model), **as_fitted | loading)

    return CalibratedProbe(file, open_model)


def audit(probe: Any, run: str | Path, *, layer: int | None = None, **options: Any) -> "Audit":
    """What a probe reads, on the rows of a run. The result prints, and is stored in the run.

    The probe is a path, one from `fit_probe`, a vector, a fitted linear scikit-learn estimator, or
    the name of one of the run's directions. The options are those of `probescope audit`.
    """
    from probescope.pipelines.analyses.audit.command import audit_probe
    from probescope.pipelines.services.exchange.calibrated import CalibratedProbe

    source = probe.file if isinstance(probe, CalibratedProbe) else probe
    return audit_probe(source, Path(run).expanduser(), layer=layer, **options)


def extract(
    model: str | Path, texts: Iterable[str], layers: Sequence[int], **loading: Unpack[Loading]
) -> list["Floats"]:
    """For each text, a float32 array of shape (layers, the text's own tokens, hidden size).

    Layer `l` is the output of block `l`, counted from 0, before the final norm. A BOS token that
    the tokenizer adds goes through the model, and is left out of the result.
    """
    import numpy as np

    from probescope.pipelines.backends.cache import DiskCache
    from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
    from probescope.pipelines.core.backend import TokenRequest
    from probescope.pipelines.core.progress import Progress
    from probescope.pipelines.data.in_memory import text_list

    texts = text_list(texts)
    if not all(texts):
        raise ProbescopeError("Give a list of texts, none of them empty.")
    if not len(layers):
        raise ProbescopeError("Give a list of one layer or more, counted from 0.")
    if not texts:
        return []
    cached = CachedModel(open_checkpoint(str(model), **loading), DiskCache(), Progress())
    encoded = [cached.tokens.statement(text) for text in texts]
    readings = cached.read(
        [TokenRequest(each.ids, each.own) for each in encoded], layers, "Reading"
    )
    width = cached.checkpoint.hidden_size
    arrays = [np.empty((len(layers), len(each.own), width), np.float32) for each in encoded]
    for position, layer in enumerate(layers):
        bags = readings.bags(layer)
        for array, rows in zip(arrays, np.split(bags.index, bags.offsets[1:-1]), strict=True):
            array[position] = bags.tokens[rows]
    return list(arrays)
