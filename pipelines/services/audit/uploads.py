"""Auditing a file that a visitor has sent: within limits, and leaving nothing behind.

A file's name and contents are only ever read as data. It is on the disk, in a folder of its own,
just while a reader parses it.
"""

import os
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.core.layer_names import Numbering
from probescope.pipelines.data import table_files
from probescope.pipelines.data.answer_logs import unescaped
from probescope.pipelines.data.array_files import refusing_damage
from probescope.pipelines.data.cells import cell_text
from probescope.pipelines.data.column_roles import USUAL_NAMES, find_roles
from probescope.pipelines.data.column_words import few_values, name
from probescope.pipelines.data.table import Table, TableLimits, lower_limits
from probescope.wording import printable

if TYPE_CHECKING:
    from probescope.pipelines.services.audit.storing import Audit
    from probescope.pipelines.services.exchange.named_probe import NamedProbe

TABLE_LIMITS = TableLimits(megabytes=50, rows=50_000, columns=200)
MOST_SCORES, MOST_CUES, MOST_DOMAINS = 4, 8, 12
MOST_ARRAYS = 500  # in a probe's file
AT_ONCE = 2  # audits of tables; audits of probes; readings of probes' files
PROBE_SUFFIXES = (".safetensors", ".npy", ".npz", ".gguf")

_PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib")
_LONGEST_STEM = 50  # characters, of which each may take four bytes of a file's name
_SHOWN_ROWS, _SHOWN_CHARACTERS = 5, 80
_places = {kind: threading.BoundedSemaphore(AT_ONCE) for kind in ("tables", "probes", "files")}


@dataclass(frozen=True)
class Upload:
    name: str  # with no folder
    data: bytes = field(repr=False)

    @classmethod
    def named(cls, name: str, data: bytes) -> "Upload":
        """A browser may send any name. A long one keeps its end, which may give the layer."""
        last = PureWindowsPath(printable(name).replace("\\x", "x").replace("\\u", "u"))
        return cls((last.stem[-_LONGEST_STEM:] or "file") + last.suffix[:12], data)

    @property
    def is_probe(self) -> bool:
        """Refuses what is neither a probe nor a table."""
        suffix = Path(self.name).suffix.casefold()
        if suffix in _PICKLES:
            raise ProbescopeError(
                f"{self.name} is a pickle, which can run code, so it is never opened here. Save a "
                "probe as safetensors, npy or npz, and a table as CSV or Parquet."
            )
        if suffix not in (*PROBE_SUFFIXES, *table_files.SUFFIXES):
            raise ProbescopeError(
                f"{self.name} is no kind of file that is read here. Give a table as CSV, JSON "
                "Lines, Parquet or xlsx, or a probe as safetensors, npy, npz or GGUF."
            )
        return suffix in PROBE_SUFFIXES


@dataclass(frozen=True)
class TableChoices:
    """The options of `probescope audit --scores`."""

    scores: Sequence[str] = ()
    cues: Sequence[str] = ()
    higher: bool = True
    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None


@dataclass(frozen=True)
class ProbeChoices:
    """The options of `probescope audit PROBE RUN`."""

    layer: int | None = None
    pool: str | None = None
    higher: bool = True
    tensor: str | None = None
    numbering: Numbering | None = None
    any_model: bool = False
    steer: bool = False


@dataclass
class TableOutcome:
    """As much as was learnt of a table, which its visitor needs most when it is refused."""

    columns: Sequence[str] = ()
    first_rows: Sequence[Mapping[str, str]] = ()
    label_column: str | None = None
    label_values: Sequence[str] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    grades: Mapping[str, bool] = field(default_factory=dict)
    audit: "Audit | None" = None
    refusal: str = ""

    def note_label(self, table: Table, column: str | None) -> None:
        self.label_column = column = table.find(column or "")
        self.label_values = sorted(few_values(table, column)) if column else ()


@contextmanager
def place_for(kind: str) -> Iterator[None]:
    """One of the few for "tables", "probes" or "files". Nobody waits for one."""
    if not _places[kind].acquire(blocking=False):
        raise ProbescopeError(f"The server is busy with other {kind}. Try again in a minute.")
    try:
        yield
    finally:
        _places[kind].release()


def audit_uploaded_table(upload: Upload, choices: TableChoices) -> TableOutcome:
    """Raises only if there is no place for it. Any other refusal is in the outcome."""
    from probescope.pipelines.services.audit.score_files import audit_rows, read_scores

    found = TableOutcome()
    with place_for("tables"):
        try:
            table = _table(upload, choices)
            found.columns = table.columns
            found.first_rows = [
                {column: cell_text(row[column])[:_SHOWN_CHARACTERS] for column in table.columns}
                for row in table.rows[:_SHOWN_ROWS]
            ]
            found.note_label(table, choices.columns.get("correct") or _likeliest_label(table))
            _at_most(MOST_SCORES, len(choices.scores), "scores", "Choose fewer.")
            _at_most(MOST_CUES, len(choices.cues), "cues", "Choose fewer.")
            read = read_scores(
                table, choices.scores, choices.cues, choices.higher, choices.columns, choices.labels
            )
            found.roles, found.grades = read.roles, read.grades
            found.note_label(table, read.roles.get("correct"))
            remedy = "Keep fewer, or take the rows as one domain, with --columns domain=."
            _at_most(MOST_DOMAINS, len(read.domains), "domains", remedy)
            found.audit = audit_rows(read, Path(upload.name).stem)
        except ProbescopeError as error:
            found.refusal = str(error)
        finally:
            name.cache_clear()  # It holds the table's headings, and some of its cells.
    return found


def uploaded_probe(upload: Upload, run: Run, choices: ProbeChoices) -> "NamedProbe":
    """The probe as it would be audited on the run. No model is opened for this."""
    from probescope.pipelines.services.exchange.named_probe import imported_probe
    from probescope.pipelines.services.exchange.stated import MODEL_HINT
    from probescope.pipelines.services.exchange.tensor_files import read_tensors

    info, c = run.info, choices
    with place_for("files"), _on_disk(upload) as path:
        remedy = "Save the probe alone."
        # An archive's members are counted first, since each takes a file handle.
        if zipfile.is_zipfile(path):
            with refusing_damage(path), zipfile.ZipFile(path) as archive:
                _at_most(MOST_ARRAYS, len(archive.infolist()), "arrays", remedy)
        file = read_tensors(path)
        _at_most(MOST_ARRAYS, len(file.arrays) + len(file.metadata), "arrays", remedy)
        # A run of format 1 does not record its architecture, so the audit checks that later.
        kind = info.model_type or file.metadata.get(MODEL_HINT, "")
        found = imported_probe(
            path, info, kind, c.layer, c.tensor, c.numbering, c.any_model, c.pool
        )
    return found.read_as(c.pool, c.higher, ())


@contextmanager
def _on_disk(upload: Upload) -> Iterator[Path]:
    """Errors that are raised meanwhile name the file, and not its folder."""
    try:
        with TemporaryDirectory(prefix="probescope-upload-") as folder:
            (path := Path(folder, upload.name)).write_bytes(upload.data)
            try:
                yield path
            except ProbescopeError as error:
                raise ProbescopeError(str(error).replace(folder + os.sep, "")) from None
    except OSError as error:
        raise ProbescopeError(
            f"The server could not hold {upload.name} ({error.strerror}). Try again, or under a "
            "plainer name."
        ) from None


def _table(upload: Upload, choices: TableChoices) -> Table:
    expected = [*USUAL_NAMES, *choices.columns.values()]
    with lower_limits(TABLE_LIMITS), _on_disk(upload) as path:
        table = table_files.read_table(path, expected, choices.encoding).with_fields()
    return unescaped(replace(table, path=Path(upload.name)))


def _likeliest_label(table: Table) -> str | None:
    with suppress(ProbescopeError):  # as for a table of lies, which is no answer log
        if column := find_roles(table, "answers", {}).columns.get("correct"):
            return column
    return find_roles(table, "statements", {}).columns.get("label")


def _at_most(most: int, count: int, what: str, remedy: str) -> None:
    if count > most:
        raise ProbescopeError(
            f"There are {count:,} {what}, and an upload may have {most}. {remedy}"
        )
