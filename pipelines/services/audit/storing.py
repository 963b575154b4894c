"""A finished audit, and putting it into a run file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from probescope.db.connection import SUFFIX
from probescope.db.reader import Run
from probescope.db.writer import publish, publishing
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit.results import AuditFacts
from probescope.pipelines.analyses.audit.text import as_text
from probescope.pipelines.core.context import Context
from probescope.pipelines.provenance import run_info

_LONGEST_NAME = 200
_STAGE = "audit"  # the only stage of a file that an audit made


@dataclass(frozen=True, repr=False)
class Audit(AuditFacts):
    """Print it for the whole report."""

    path: Path | None = None  # the run file that holds it
    not_stored: str | None = None  # why the file that was meant to hold it does not

    @property
    def stored(self) -> bool:
        return self.path is not None

    def __repr__(self) -> str:
        closing = [f"This audit was not stored. {self.not_stored}"] if self.not_stored else []
        return as_text(self, closing)


def checked_name(name: str | None, default: str) -> str:
    if name is not None and not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise ProbescopeError(f"Give the audit a name of 1 to {_LONGEST_NAME} plain characters.")
    return name or default


def file_for(folder: str | Path, name: str) -> Path:
    """Where an audit that has no run goes. A run of that name is never overwritten."""
    stem = re.sub(r"[^\w.+-]+", "-", name).strip(".+-")[:100] or "audit"
    path = Path(folder).expanduser() / f"{stem}{SUFFIX}"
    if path.exists() and [row["stage"] for row in Run(path).records("stages")] != [_STAGE]:
        raise ProbescopeError(f"{path} is a run, and is left as it is. Choose another --name.")
    return path


def refuse_another(path: Path, name: str | None, fingerprint: str) -> None:
    """An audit of that name, or of any, may be overwritten only by one with its fingerprint."""
    differs = "a different probe" if name else "a different probe or score, rows or options"
    for row in Run(path).records("audits") if path.exists() else ():
        if name in (None, row["audit"]) and row["fingerprint"] != fingerprint:
            raise ProbescopeError(
                f"{path.name} already holds an audit {row['audit']!r}, of {differs}. "
                "Choose another --name, or overwrite it with --replace."
            )


def add_to_run(audit: Audit, run: Run, study_hash: str, overwrite: bool) -> Audit:
    """`study_hash` is the run's when the audit began."""
    try:
        with publishing(run.path):
            if run.info.study_hash != study_hash:
                raise ProbescopeError("The run was replaced meanwhile. Audit it again.")
            if not overwrite:
                refuse_another(run.path, audit.name, audit.setup.fingerprint)
            publish(run.path, audit.tables(), fresh=False)
    except ProbescopeError as error:
        return replace(audit, not_stored=str(error))
    except OSError as error:
        reason = f"The run's folder cannot be written to ({error.strerror}). Audit a copy of it."
        return replace(audit, not_stored=reason)
    return replace(audit, path=run.path)


def write_as_run(
    audit: Audit, context: Context, path: Path, seconds: float, overwrite: bool
) -> Audit:
    """A run file with the audit alone. Another may have been written there meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tables = audit.tables() | {
        "run_info": run_info(context).assign(name=path.stem),
        "stages": pd.DataFrame([{"position": 0, "stage": _STAGE, "title": "Audit"}]),
    }
    with publishing(path):
        try:
            if not overwrite:
                refuse_another(path, None, audit.setup.fingerprint)
        except ProbescopeError as error:
            return replace(audit, not_stored=str(error))
        publish(path, tables, _STAGE, seconds, fresh=True)
    return replace(audit, path=path)
