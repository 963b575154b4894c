"""Taking a fitted probe out of a run."""

from pathlib import PurePosixPath, PureWindowsPath

from probescope.db.reader import Run
from probescope.pipelines.analyses.veracity.stored import find_fit, load_calibration, load_probe
from probescope.pipelines.services.exchange.probe_file import Card, Metric, ProbeFile, text_digest
from probescope.pipelines.services.run_model import live_model
from probescope.pipelines.study import stored_study


def probe_of_run(run: Run, dataset: str | None, probe: str, layer: int | None) -> ProbeFile:
    fit, info = find_fit(run, dataset, probe, layer), run.info
    key = {column: fit[column] for column in ("dataset", "probe", "layer")}
    pooled = key | {"pooling": fit["pooling"]}
    linear = load_probe(run, **key)
    metrics = run.records(
        "probe_estimates",
        list(Metric.model_fields),
        **pooled,
        target=fit["dataset"],
        polarity="all",
    )
    model, is_folder = public_name(str(info.model))
    card = {
        "classes": linear.classes,
        "model": model,
        "model_is_folder": is_folder,
        "model_revision": info.model_revision,
        "n_layers": info.n_layers,
        "dtype": info.dtype,
        "text_format": stored_study(run).veracity.format,
        "alpha": stored_study(run).veracity.alpha,
        "metrics": metrics,
    }
    fitted_on = fitted_digests(run, fit["dataset"])
    calibration = load_calibration(run, **pooled)
    return ProbeFile(Card.model_validate(card | pooled), linear, calibration, fitted_on)


def fitted_digests(run: Run, source: str) -> frozenset[str]:
    """Of a dataset's training and calibration texts, or of a domain's questions."""
    statements = run.records("statements", ["text", "split"], dataset=source)
    texts = [row["text"] for row in statements if row["split"] in ("train", "calibration")]
    texts += [row["question"] for row in run.records("questions", ["question"], domain=source)]
    return frozenset(map(text_digest, texts))


def model_type_of(run: Run, trusted_model: str | None = None) -> str:
    """transformers' name for the architecture. A run of format 1 leaves it to its model to say."""
    return run.info.model_type or str(live_model(run, None, trusted_model).checkpoint.model_type)


def public_name(model: str) -> tuple[str, bool]:
    """A run's model without the path to it, and whether it is a folder."""
    for path in (PurePosixPath(model), PureWindowsPath(model)):
        if path.is_absolute():
            return path.name, True
    return model, False
