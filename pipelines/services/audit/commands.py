"""A whole audit of a probe: on a finished run, as a run's last stage, or on a model."""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from probescope.db.reader import RunInfo
from probescope.db.results import only_run
from probescope.errors import NotEstimableError, ProbescopeError
from probescope.files import digest
from probescope.pipelines.analyses.audit.results import AuditSetup, Measure
from probescope.pipelines.analyses.audit.scores import audit_table
from probescope.pipelines.analyses.opinion import standings
from probescope.pipelines.analyses.self_judgement.answers import Answer, graded_answers
from probescope.pipelines.analyses.self_judgement.judging import Judgement
from probescope.pipelines.backends.cache import Cache, DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import Backend
from probescope.pipelines.core.context import Context, Stage, Tables
from probescope.pipelines.core.examples import REPLIES, REPLY, Domain, Example, LoggedAnswer
from probescope.pipelines.core.layer_names import Numbering
from probescope.pipelines.core.progress import Listener, Progress
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.data.cells import column_name
from probescope.pipelines.data.column_roles import ROLES
from probescope.pipelines.data.loading import with_options
from probescope.pipelines.provenance import run_info
from probescope.pipelines.services.audit import comparisons, direction, storing
from probescope.pipelines.services.audit.answers import (
    require_cues,
    score_answers,
    stored_domain,
    wordings,
)
from probescope.pipelines.services.audit.probe import (
    names_a_direction,
    own_direction,
)
from probescope.pipelines.services.audit.statements import score_statements, statement_measures
from probescope.pipelines.services.audit.storing import Audit
from probescope.pipelines.services.audit.transcripts import (
    are_transcripts,
    transcript_note,
    transcript_table,
)
from probescope.pipelines.services.exchange.functions import our_file
from probescope.pipelines.services.exchange.named_probe import NamedProbe, imported_probe
from probescope.pipelines.services.exchange.probe_file import probe_of_run, text_digest
from probescope.pipelines.services.run_model import live_model, model_type_of, stored_arrays
from probescope.pipelines.study import prepare, read_study
from probescope.probes.contrasts import DIRECTIONS
from probescope.probes.estimate import Estimate

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

_DEFAULT_QUESTIONS = {"questions": "geography", "limit": 600}
_NO_STATEMENTS = "This run has no statements. Add some to its study, as with --statements cities."


def audit_probe(
    probe: Any,
    run_path: str | Path | None = None,
    *,
    study: Mapping[str, Any] | None = None,
    checkpoint: "Checkpoint | None" = None,
    cache: Cache | None = None,
    store: bool = True,
    reading: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    layer: int | None = None,
    name: str | None = None,
    source: str | None = None,
    rule: str | None = None,
    tensor: str | None = None,
    numbering: Numbering | None = None,
    any_model: bool = False,
    fitted_on: Iterable[str] | Path = (),
    pool: str | None = None,
    span: str | None = None,
    higher: bool = True,
    cues: Sequence[str] = (),
    given: bool = False,
    steer: bool | None = None,
    judgements: int | None = None,
    ask: int | None = None,
    replace: bool = False,
    trust_remote_code: str | None = None,
    on_progress: Listener = lambda title, done, total: None,
) -> Audit:
    """Audit `probe` on a run, and store that in it; or else on the model and data of `study`.

    `study` has a study's keys, and `reading` the options for its files. The other parameters are
    the options of `probescope audit`. A `checkpoint` that is open already serves as the model.
    On a run, `cache` takes the place of the activation cache, and `store` may be turned off.
    """
    started, progress = time.monotonic(), Progress(on_progress)
    overrides = {"steer": steer, "judgements": judgements, "ask": ask}
    settings = {key: value for key, value in overrides.items() if value is not None}
    cache = DiskCache() if cache is None else cache
    backend: Backend | None = CachedModel(checkpoint, cache, progress) if checkpoint else None
    if run_path is None:
        run = None
        keys = {"audit": {"steer": False} | settings, **(study or {})}
        keys |= {"model": checkpoint.name} if checkpoint else {}
        file = None if given or names_a_direction(probe) else our_file(probe)
        at = span or (file.card.span if file else None)
        context = _without_run(keys, reading or {}, at, progress, trust_remote_code, backend)
        info = RunInfo.model_validate(run_info(context).iloc[0].to_dict())
        model_type = str(info.model_type)
        given = given or not (context.study.answers or context.datasets)
    elif study or reading or out is not None:
        raise ProbescopeError(
            "A run has its own model and answers, and holds the audit. Leave out the run, or the "
            "options that name a model, its data or --out."
        )
    else:
        run = only_run(Path(run_path))
        info, stored = run.info, stored_study(run)
        checked = read_study(None, {"answers": "-", "audit": stored.audit.model_dump() | settings})
        if checkpoint:
            if not checkpoint.has_revision(str(info.model_revision)):
                raise ProbescopeError(
                    f"{checkpoint.name} does not have the weights that the run was made with. "
                    "Leave out the model, or the run."
                )
        elif info.arrays:
            if given or (pool not in (None, "last") and not info.arrays.has_tokens):
                raise ProbescopeError(
                    "Stored activations cannot read given answers, nor pool tokens that they lack. "
                    "Leave out --given and --pool, or audit the probe with --model."
                )
            backend = stored_arrays(run)
        else:
            checkpoint = live_model(run, None, trust_remote_code).checkpoint
            backend = CachedModel(checkpoint, cache, progress)
        stored = stored.model_copy(update={"audit": checked.audit})
        context = Context(stored, {}, {}, backend, progress, run)
        model_type = checkpoint.model_type if checkpoint else model_type_of(run, trust_remote_code)

    if run and isinstance(probe, str) and probe == "attention":  # the run's own, with no direction
        probe, source = probe_of_run(run, source, probe, layer), None
    if run and names_a_direction(probe):
        if tensor is not None or numbering is not None:
            raise ProbescopeError("--tensor and --numbering are for a file. Leave them out.")
        found = own_direction(run, probe, source, rule, layer)
    elif source is not None or rule is not None:
        raise ProbescopeError("--source and --rule pick among a run's directions. Leave them out.")
    else:
        found = imported_probe(probe, info, model_type, layer, tensor, numbering, any_model, pool)
    found = dataclasses.replace(found.read_as(pool, higher, fitted_on), span=span or found.span)
    name = storing.checked_name(name, found.default_name + "-given" * (given and run is not None))
    path = run.path if run else None if out is None else storing.file_for(out, name)
    fingerprint = found.fingerprint(context.backend.hidden_size)
    if not run:  # a run fixes the model and the rows, and without one they are part of the audit
        logged = [a for d in context.domains.values() for q in d.questions for a in q.answers]
        rows: list[LoggedAnswer | Example] = [*logged, *_examples(context)]
        cued = {cue: [each.columns.get(cue) for each in rows] for cue in map(column_name, cues)}
        options = [higher, found.answer_pooling, sorted(found.fitted_on), cued, given]
        fingerprint = digest(fingerprint, info.study_hash, options)
    if path and store and not replace:
        storing.refuse_another(path, name if run else None, fingerprint)

    audit = _examine(context, found, name, fingerprint, cues, given)
    if not store:
        return audit
    if run:
        return storing.add_to_run(audit, run, info.study_hash, replace)
    seconds = time.monotonic() - started
    return storing.write_as_run(audit, context, path, seconds, replace) if path else audit


def stages(context: Context) -> list[Stage]:
    """A study's audits, which work from what its earlier stages have published."""
    study = context.study
    names = study.audit.directions
    if names is None:
        fits_sawmil = study.statements and "sawmil" in study.veracity.probes
        names = ("sawmil_true",) if fits_sawmil and (study.questions or study.answers) else ()
    return [
        Stage(f"audit:{name}", f"Audit of {name}", partial(_stage, context, name))
        for name in names
        if context.optional_model or study.activations
    ]


def _stage(context: Context, name: str) -> Tables:
    run = context.published
    try:
        if not run.records("directions", ["layer"], direction=name):
            raise NotEstimableError(
                "The run holds no such direction. Add its probe or its questions to the study, "
                "or see why it was not estimable."
            )
        probe = own_direction(run, name)
        made = run.records("audits", audit=probe.default_name)
        if any(row["method"] and not row["unpublished"] for row in made):
            return {}  # with `probescope audit`, when the run lacked only its audits
        fingerprint = probe.fingerprint(context.backend.hidden_size)
        return _examine(context, probe, probe.default_name, fingerprint, (), given=False).tables()
    except NotEstimableError as error:
        return {"notes": pd.DataFrame([{"source": name, "note": f"Not audited. {error}"}])}


def _without_run(
    keys: dict[str, Any],
    reading: Mapping[str, Any],
    span: str | None,
    progress: Progress,
    trusted: str | None,
    model: Backend | None,
) -> Context:
    if not keys.get("model"):
        raise ProbescopeError("Give a run to audit the probe on, or its model, with --model.")
    if not (keys.get("answers") or keys.get("questions")):
        keys = _DEFAULT_QUESTIONS | keys
    study = read_study(None, keys)
    if study.answers and study.questions:
        raise ProbescopeError("Give --answers, or --questions for given answers, and not both.")
    if study.answers and are_transcripts(study.answers[0], reading, wanted=span is not None):
        study = read_study(None, keys | {"answers": (), "statements": keys["answers"]})
        reading = {**reading, "span": span or REPLY}
    sources = with_options({use: getattr(study, use) for use in ROLES}, reading)
    study = study.model_copy(update={str(use): own for use, own in sources.items()})
    context = prepare(
        study, Path(), progress, model=model, trust_remote_code=trusted == keys["model"]
    )
    return dataclasses.replace(context, optional_run=None)


def _answers(context: Context) -> Iterator[tuple[Domain, list[Answer], list[Judgement] | None]]:
    """Each domain's usable answers, and their judgements where a run holds them."""
    if run := context.optional_run:
        for row in run.records("domains", ["domain"]):
            domain, known = stored_domain(run, row["domain"])
            yield domain, [judgement.answer for judgement in known], known
        return
    for domain in context.domains.values():
        graded = graded_answers(context, domain) if domain.logged else []
        yield domain, [each for own in graded for each in own if each.correct is not None], None


def _examples(context: Context) -> list[Example]:
    return [each for dataset in context.datasets.values() for each in dataset.statements]


def _examine(
    context: Context,
    probe: NamedProbe,
    name: str,
    fingerprint: str,
    cues: Sequence[str],
    given: bool,
) -> Audit:
    unpublished = _unpublished(context)
    sources = [each for each in _answers(context) if not (given and each[0].kind == "choice")]
    if given and unpublished and not sources:
        raise ProbescopeError("The run is unfinished, and has no questions yet. Resume it first.")
    if given and not any(q.references for domain, *_ in sources for q in domain.questions):
        raise ProbescopeError(
            "Given answers take questions with references, and no forced choice. Add some."
        )
    stored = context.published.records("statements") if cues and context.optional_run else []
    logged_rows = [] if given else [answer for _, answers, _ in sources for answer in answers]
    require_cues(cues, [*logged_rows, *map(Example.from_row, stored), *_examples(context)])
    domains = [score_answers(context, probe, *each, cues, given=given) for each in sources]
    datasets = score_statements(context, probe)

    verdicts, measures = [], []
    for table, read in domains:
        own, found = audit_table(table)
        verdicts += own
        measures += [*found, *comparisons.answer_baselines(context, table)]
        measures += comparisons.classes_of_answers(context, probe, table, read.last)
    chats = [scored for scored in datasets if scored.are_transcripts]
    for scored in chats:
        table = transcript_table(context, probe, scored, cues)
        own, found = audit_table(table)
        verdicts += own
        measures += [*found, *comparisons.answer_baselines(context, table)]
    lone = [scored for scored in datasets if not scored.are_transcripts]
    for scored in lone:
        measures += comparisons.statement_baselines(context, scored)
        measures += statement_measures(probe, scored)
    if context.optional_run:
        if not (datasets or context.study.statements):
            measures.append(_refusal("statements", _NO_STATEMENTS))
        measures += _until_refused("neighbours", direction.neighbours(context, probe, datasets))
    if lone or not chats or domains:
        measures += _until_refused("steering", direction.steering(context, probe, lone, domains))

    notes = [*probe.score_notes, *probe.notes]
    notes += [note for domain, *_ in sources for note in domain.notes]
    notes += map(transcript_note, chats)
    for judged in verdicts if context.optional_run and not given else ():
        if "self-judgement" in (judged.behind or ()):
            standing = standings(context.published, judged.rule).get(judged.domain)
            notes += [standing.sentence] if standing else []
    if not context.optional_run:
        notes += [note for dataset in context.datasets.values() for note in dataset.notes]
    if probe.span not in (None, REPLY, REPLIES) and (domains or lone):
        notes.append(f"Only transcripts have the span '{probe.span}'. Other rows are read whole.")
    texts = (
        *(example.whole_text for scored in datasets for example in scored.examples),
        *(question.text for domain, *_ in sources for question in domain.questions),
        *(
            t
            for d, answers, _ in sources
            if probe.users_texts
            for a in answers
            for t in wordings(context, d, a)
        ),
    )
    if probe.users_texts and probe.users_texts.isdisjoint(map(text_digest, texts)):
        notes.append(
            f"None of the {len(probe.users_texts):,} texts given as fitted on matches a row, so "
            "none is left out. If the probe saw these rows in other words, they flatter it."
        )
    if (origin := getattr(probe.probe, "exported_from", None)) in DIRECTIONS:
        notes.append(f"To score its own domain out of fold, run: probescope audit {origin} RUN.")
    logged = not context.optional_run and bool(context.study.answers or chats)
    setup = AuditSetup(
        name,
        probe.name,
        fingerprint,
        "given" if given else "log" if logged else "run",
        probe.sign > 0,
        probe.source or next((scored.name for scored in datasets if scored.seen), None),
        probe.rule,
        probe.layer,
        probe.statement_pooling,
        probe.statement_pooling if chats and not domains else probe.answer_pooling,
        len(probe.fitted_on) or None,
        context.study.audit.model_dump_json(exclude={"directions"}),
        notes,
        unpublished=unpublished,
    )
    return Audit(setup, verdicts, measures)


def _unpublished(context: Context) -> list[str]:
    """The stages that the run still lacks, but for other audits."""
    rows = context.published.records("stages", seconds=None) if context.optional_run else []
    return [row["stage"] for row in rows if not row["stage"].startswith("audit:")]


def _until_refused(part: str, measures: Iterator[Measure]) -> Iterator[Measure]:
    try:
        yield from measures
    except NotEstimableError as error:
        yield _refusal(part, error)


def _refusal(part: str, reason: str | Exception) -> Measure:
    return Measure(part, None, None, Estimate.not_estimable(reason), unit=None)
