"""The functions that `import probescope` offers. Heavy imports wait until they are needed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from probescope.collector import seldom_collecting
from probescope.errors import ProbescopeError

if TYPE_CHECKING:
    import pandas as pd

    from probescope.db.results import Results
    from probescope.pipelines.services.audit.storing import Audit
    from probescope.pipelines.services.exchange.calibrated import CalibratedProbe
    from probescope.probes.arrays import Floats


def open(path: str | Path) -> "Results":
    """Open a run file or a results folder, whose `table(name)` and `sql(query)` give DataFrames."""
    from probescope.db.results import Results

    return Results(Path(path).expanduser())


@seldom_collecting()
def fit_probe(
    model: Any,
    texts: Iterable[Any] | None,
    labels: Iterable[object] | None = None,
    *,
    layers: Iterable[int] | None = None,
    probe: str = "sawmil",
    subjects: Iterable[str] | None = None,
    objects: Iterable[str] | None = None,
    ignore: Iterable[str] | Mapping[str, Iterable[object]] = (),
    alpha: float = 0.1,
    format: Literal["plain", "chat"] = "plain",
    span: str | None = None,
    seed: int = 0,
    array_layers: Iterable[int] | Literal["hidden_states"] | None = None,
    depth: int | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> "CalibratedProbe":
    """Split the texts, fit at each layer, choose one on training rows, calibrate, and test.

    Labels are true, false and neither, in any spelling that a file may use. Texts with one subject
    stay in one split. An object is the words of a text that make it true or false. `ignore` names
    rivals to erase before the fit, or gives each one's value for each text. The last six
    parameters say how the model is loaded, as the keys of a study and `probescope run` do.

    A text may be a conversation, as a list of messages, which is read at its `span`. A DataFrame
    of conversations may hold their labels too. For the probe "ccs", most labels may be None.

    In place of a model it takes stored activations, and then needs no texts. `array_layers` are the
    layers that those hold, and `depth` is the number of blocks in the model that made them.
    """
    from probescope.pipelines.backends.array_layers import Layout
    from probescope.pipelines.backends.cache import DiskCache
    from probescope.pipelines.backends.cached_model import CachedModel
    from probescope.pipelines.backends.stored_arrays import StoredArrays
    from probescope.pipelines.core.backend import check_layers
    from probescope.pipelines.core.probe import PROBES
    from probescope.pipelines.core.progress import Progress
    from probescope.pipelines.core.settings import suggestion
    from probescope.pipelines.data.in_memory import (
        chat_table,
        column,
        listed,
        statement_table,
        with_rival_columns,
    )
    from probescope.pipelines.data.splitting import LABELS_FOR_CCS
    from probescope.pipelines.data.statements import statement_set
    from probescope.pipelines.services.exchange.calibrated import CalibratedProbe, fit_calibrated
    from probescope.pipelines.services.exchange.given_arrays import GivenArrays, is_arrays
    from probescope.pipelines.services.given_model import is_loaded, model_opener
    from probescope.pipelines.study import read_study

    on_activations = [name for name, recipe in PROBES.items() if recipe.pooling != "text"]
    if probe not in on_activations:
        raise ProbescopeError(
            f"'{probe}' is not a probe on activations. {suggestion(probe, on_activations)}"
        )
    source = {"model": "loaded" if is_loaded(model) else str(model)}
    if is_arrays(model):
        source = {"activations": "arrays"}
    settings = source | {
        "revision": revision,
        "device": device,
        "dtype": dtype,
        "device_map": device_map,
        "layers": layers,
        "array_layers": array_layers,
        "depth": depth,
        "seed": seed,
        "statements": {"data": "texts", "span": span},
    }
    study, labels = read_study(None, settings), listed(labels)
    arrays = GivenArrays(model, Layout(study.array_layers, depth)) if study.activations else None
    unlabelled = probe == "ccs"
    if (
        unlabelled
        and labels is None
        and (texts is None or chat_table(texts := listed(texts)) is None)
    ):
        raise ProbescopeError(LABELS_FOR_CCS)
    if arrays and texts is None:
        texts = arrays.names(len(column(labels, "labels")))
        subjects = texts if subjects is None else subjects
    elif texts is None:
        raise ProbescopeError(
            "A model needs texts to read. Give them, or give activations in its place."
        )
    columns = {"statement": texts, "label": labels, "subject": subjects, "object": objects}
    table, rivals = with_rival_columns(statement_table(columns), texts, ignore)
    veracity = {"alpha": alpha, "format": format, "probes": [probe], "ignore": rivals}
    study = read_study(None, study.model_dump(exclude={"veracity"}) | {"veracity": veracity})
    if arrays:
        study, table, stored = arrays.align(study, table)
    dataset = statement_set([table], study.statements[0], study.seed, unlabelled=unlabelled)
    if arrays:
        file = fit_calibrated(study, dataset, stored).file
        return CalibratedProbe(file, lambda: StoredArrays(stored.layout))
    opener = model_opener(model, tokenizer, revision, device, dtype, device_map, trust_remote_code)
    backend = CachedModel(opener(), DiskCache(), Progress())
    check_layers(backend, study.layers or ())
    file = fit_calibrated(study, dataset, backend).file
    return CalibratedProbe(file, lambda: CachedModel(opener(), {}, Progress()))


@seldom_collecting()
def load_probe(
    path: Any,
    model: Any = None,
    *,
    layer: int | None = None,
    pool: Literal["last", "mean", "max", "own"] | None = None,
    higher: bool | Literal["true", "false"] = True,
    tensor: str | None = None,
    numbering: Literal["output", "input"] | None = None,
    any_model: bool = False,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str | None = None,
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """Open a probe, to `score` rows and `watch` a model. A named model loads at the first use.

    A saved or exported probe can also `predict`. Its model must be given only if that is a folder
    or in memory; `revision` and `dtype` are by default those that it was fitted with, and other
    weights are refused, unless `any_model`. `path` may also be any probe that `audit` takes.
    """
    from probescope.pipelines.services.exchange.calibrated import CalibratedProbe
    from probescope.pipelines.services.exchange.functions import our_file
    from probescope.pipelines.services.exchange.scorer import ProbeOptions, Scorer
    from probescope.pipelines.services.given_model import backend_opener, is_loaded

    source = path.source if isinstance(path, Scorer) else path
    file = our_file(source)
    options = ProbeOptions(layer, pool, _is_true(higher), tensor, numbering, any_model)
    loading = {"tokenizer": tokenizer, "device": device, "device_map": device_map}
    opener = backend_opener(
        file.card if file else None,
        model,
        any_model,
        revision,
        dtype,
        trust_remote_code=trust_remote_code,
        **loading,
    )
    probe = CalibratedProbe(file, opener, options) if file else Scorer(source, opener, options)
    if is_loaded(model):
        probe.named(opener().checkpoint)
    return probe


@seldom_collecting()
def audit_scores(
    table: "pd.DataFrame | str | Path",
    cues: str | Iterable[str] = (),
    *,
    scores: str | Iterable[str] = (),
    higher: bool | Literal["true", "false"] = True,
    columns: Mapping[str, str] | None = None,
    labels: Mapping[Any, Any] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    name: str | None = None,
    replace: bool = False,
) -> "Audit":
    """What a score reads, from a table with `score`, `correct`, `question` and `response`.

    It also uses `p_judge`, `log_probability` and `domain`, where the table has them. `cues` and
    `scores` name columns, and `higher` is the label that a higher score speaks for. With `out`, the
    result is stored in that folder as a run file. It needs no model.
    """
    from probescope.pipelines.services.audit import score_files

    return score_files.audit_scores(
        table,
        _names(cues),
        scores=_names(scores),
        higher=_is_true(higher),
        columns=columns,
        labels={str(value): str(label).lower() for value, label in (labels or {}).items()},
        encoding=encoding,
        out=out,
        name=name,
        overwrite=replace,
    )


@seldom_collecting()
def audit(
    probe: Any,
    run: str | Path | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    answers: str | Path | None = None,
    questions: str | Path | None = None,
    out: str | Path | None = None,
    layer: int | None = None,
    name: str | None = None,
    source: str | None = None,
    rule: str | None = None,
    tensor: str | None = None,
    numbering: Literal["output", "input"] | None = None,
    any_model: bool = False,
    fitted_on: Iterable[str] | Path = (),
    pool: Literal["last", "mean", "max", "own"] | None = None,
    span: str | None = None,
    higher: bool | Literal["true", "false"] = True,
    cues: str | Iterable[str] = (),
    given: bool = False,
    steer: bool | None = None,
    judgements: int | None = None,
    ask: int | None = None,
    replace: bool = False,
    trust_remote_code: str | None = None,
    on_progress: Callable[[str, int, int], None] = lambda title, done, total: None,
) -> "Audit":
    """What a probe reads, on the rows of a run, which then holds the result, or on a `model`.

    The probe is a path, one from `fit_probe` or `load_probe`, a vector, a fitted scikit-learn
    estimator, a torch module, a function, or the name of one of the run's directions. A loaded
    `model` may also go with a run of it. The options are those of `probescope audit`.
    """
    from probescope.pipelines.services.audit.commands import audit_probe
    from probescope.pipelines.services.exchange.scorer import ProbeOptions, Scorer
    from probescope.pipelines.services.given_model import model_opener

    said = ProbeOptions()
    if isinstance(probe, Scorer):
        probe, said = probe.source, probe.options
    checkpoint = None
    if model is not None:
        trusted = trust_remote_code == str(getattr(model, "name_or_path", model))
        checkpoint = model_opener(model, tokenizer, trust_remote_code=trusted)()
    keys = {"answers": answers, "questions": questions}
    return audit_probe(
        probe,
        None if run is None else Path(run).expanduser(),
        study={key: str(value) for key, value in keys.items() if value is not None},
        checkpoint=checkpoint,
        out=out,
        layer=said.layer if layer is None else layer,
        name=name,
        source=source,
        rule=rule,
        tensor=tensor or said.tensor,
        numbering=numbering or said.numbering,
        any_model=any_model or said.any_model,
        fitted_on=fitted_on,
        pool=pool or said.pool,
        span=span,
        higher=_is_true(higher) and said.higher_is_true,
        cues=_names(cues),
        given=given,
        steer=steer,
        judgements=judgements,
        ask=ask,
        replace=replace,
        trust_remote_code=trust_remote_code,
        on_progress=on_progress,
    )


def _names(columns: str | Iterable[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(map(str, columns))


def _is_true(higher: object) -> bool:
    if str(higher).lower() not in ("true", "false"):
        raise ProbescopeError(
            f"higher is {higher!r}. Give True or False: what a higher score means."
        )
    return str(higher).lower() == "true"


@seldom_collecting()
def extract(
    model: Any,
    texts: Iterable[Any],
    layers: Sequence[int],
    *,
    pool: str | None = None,
    span: str = "reply",
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> list["Floats"]:
    """For each text, a float32 array of shape (layers, the text's own tokens, hidden size).

    Layer `l` is the output of block `l`, counted from 0, before the final norm. A BOS token that
    the tokenizer adds goes through the model, and is left out of the result. Of a
    conversation, the tokens are those of its `span`.

    With `pool` as `last`, `mean` or `max`, the shape is (layers, hidden size). The tokens are then
    those that a probe reads, without an attention sink. Nothing is written to the cache.
    """
    from probescope.pipelines.backends.cached_model import CachedModel
    from probescope.pipelines.core.backend import TokenRequest, check_layers
    from probescope.pipelines.core.examples import Example
    from probescope.pipelines.core.progress import Progress
    from probescope.pipelines.data.in_memory import chat_table, listed, text_list, transcripts_of
    from probescope.pipelines.services.given_model import model_opener
    from probescope.probes.bags import POOLS

    chats = chat_table(texts := listed(texts))
    examples = transcripts_of(chats, span) if chats else list(map(Example, text_list(texts)))
    if not all(each.content for each in examples):
        raise ProbescopeError("Give a list of texts, none of them empty.")
    if not len(layers):
        raise ProbescopeError("Give a list of one layer or more, counted from 0.")
    if pool not in (None, *POOLS):
        raise ProbescopeError(f"There is no pool '{pool}'. Use {', '.join(POOLS)}.")
    if not examples:
        return []
    opener = model_opener(model, tokenizer, revision, device, dtype, device_map, trust_remote_code)
    opened = CachedModel(opener(), {}, Progress())
    check_layers(opened, layers)
    as_bags = bool(chats or pool)
    encoded = map(opened.encode if as_bags else opened.tokens.example, examples)
    requests = [TokenRequest(each.ids, each.bag if as_bags else each.own) for each in encoded]
    network = opened.checkpoint.network

    from probescope.pipelines.backends.nnsight.extraction import pooled_vectors, token_vectors

    if pool:
        return pooled_vectors(network, requests, layers, opened.hidden_size, pool)
    return token_vectors(network, requests, layers, opened.hidden_size)
