"""Auditing a probe against a run that is already made, and adding the result to it."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from probescope.db.reader import Run
from probescope.db.results import only_run
from probescope.db.writer import publish, publishing
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit.audited import Audited, own_direction
from probescope.pipelines.analyses.audit.examination import examine
from probescope.pipelines.analyses.audit.record import Audit
from probescope.pipelines.analyses.audit.scored import Inquiry
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.layer_names import Numbering
from probescope.pipelines.core.progress import Listener, Progress
from probescope.pipelines.core.study import DIRECTION_ALIASES, AuditSettings, stored_study
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.in_memory import fitted_texts
from probescope.pipelines.services.exchange.directions import ImportedDirection, read_direction
from probescope.pipelines.services.exchange.probe_file import text_digest
from probescope.pipelines.services.run_model import live_model, model_type_of, require_model

_LONGEST_NAME = 200


def audit_probe(
    probe: Any,
    run_path: str | Path,
    *,
    layer: int | None = None,
    name: str | None = None,
    source: str | None = None,
    rule: str | None = None,
    tensor: str | None = None,
    numbering: Numbering | None = None,
    any_model: bool = False,
    fitted_on: Iterable[str] | Path = (),
    steer: bool | None = None,
    judgements: int | None = None,
    ask: int | None = None,
    replace: bool = False,
    trust_remote_code: str | None = None,
    on_progress: Listener = lambda title, done, total: None,
) -> Audit:
    """Find out what `probe` reads, and store that in the run as `name`.

    `probe` is a file, a vector, a fitted linear estimator or pipeline, or the name of one of the
    run's directions, which `source`, `rule` and `layer` pick among. `fitted_on` takes the texts
    that it was fitted on, or a table of them, so that they are left out. `steer`, `judgements` and
    `ask` override the study's `[audit]`. `trust_remote_code` names the one model whose own code may
    run.
    """
    run = only_run(Path(run_path))
    require_model(run)
    settings = _settings(run, {"steer": steer, "judgements": judgements, "ask": ask})
    audited = _with_texts(_find(run, probe, source, rule, layer, tensor, numbering), fitted_on)
    audited.direction.check_fits(run.info)
    audited = _check_model(run, audited, any_model, trust_remote_code)
    if name is not None and not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise ProbescopeError(f"Give the audit a name of 1 to {_LONGEST_NAME} plain characters.")
    name = name or audited.default_name
    if not replace:
        _refuse_another_probe(run, name, audited.fingerprint)

    progress = Progress(on_progress)
    checkpoint = live_model(run, progress, trust_remote_code).checkpoint
    model, made = CachedModel(checkpoint, DiskCache(), progress), run.info.study_hash
    audit = examine(Inquiry(run, model, audited, settings), name)
    try:
        with publishing(run.path):
            if run.info.study_hash != made:
                raise ProbescopeError("The run was replaced meanwhile. Audit it again.")
            if not replace:
                _refuse_another_probe(run, name, audited.fingerprint)
            publish(run.path, audit.tables(), fresh=False)
    except ProbescopeError as error:
        return dataclasses.replace(audit, not_stored=str(error))
    except OSError as error:
        reason = f"The run's folder cannot be written to ({error.strerror}). Audit a copy of it."
        return dataclasses.replace(audit, not_stored=reason)
    return audit


def _settings(run: Run, given: dict[str, Any]) -> AuditSettings:
    changes = {key: value for key, value in given.items() if value is not None}
    try:
        return AuditSettings.model_validate(stored_study(run).audit.model_dump() | changes)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        raise ProbescopeError(f"{'.'.join(map(str, first['loc']))}: {message}.") from None


def _find(
    run: Run,
    probe: Any,
    source: str | None,
    rule: str | None,
    layer: int | None,
    tensor: str | None,
    numbering: Numbering | None,
) -> Audited:
    bare = isinstance(probe, str) and probe.isidentifier()
    if bare and (probe in DIRECTION_ALIASES or not Path(probe).is_file()):
        if tensor is not None or numbering is not None:
            raise ProbescopeError("--tensor and --numbering are for a file. Leave them out.")
        return own_direction(run, probe, source, rule, layer)
    if source is not None or rule is not None:
        raise ProbescopeError("--source and --rule pick among a run's directions. Leave them out.")
    if not isinstance(probe, ImportedDirection):
        depth = run.info.n_layers
        return Audited(
            read_direction(probe, layer=layer, tensor=tensor, numbering=numbering, n_layers=depth)
        )
    if layer not in (None, probe.layer):
        raise ProbescopeError(f"'{probe.name}' is of layer {probe.layer}. Leave out the layer.")
    return Audited(probe)


def _with_texts(audited: Audited, texts: Iterable[str] | Path) -> Audited:
    given = frozenset(map(text_digest, filter(None, map(plain_text, fitted_texts(texts)))))
    direction = dataclasses.replace(
        audited.direction, fitted_on=audited.direction.fitted_on | given
    )
    return dataclasses.replace(audited, direction=direction, given_texts=given)


def _check_model(run: Run, audited: Audited, any_model: bool, trusted: str | None) -> Audited:
    direction = audited.direction
    differs = direction.other_model(run.info, model_type_of(run, trusted))
    if differs is None:
        return audited
    if not any_model:
        raise ProbescopeError(
            f"{differs} Give a run of the model that it was fitted on, or add --any-model."
        )
    direction = dataclasses.replace(direction, notes=(differs, *direction.notes))
    return dataclasses.replace(audited, direction=direction)


def _refuse_another_probe(run: Run, name: str, fingerprint: str) -> None:
    if any(row["fingerprint"] != fingerprint for row in run.records("audits", audit=name)):
        raise ProbescopeError(
            f"The run already holds an audit {name!r}, of a different probe. Choose another "
            "--name, or overwrite it with --replace."
        )
