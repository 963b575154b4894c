"""An audit as a run file holds it. Reading one needs no model and no mathematics."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from probescope.db.reader import Run

Row: TypeAlias = dict[str, Any]

ESTIMATE_COLUMNS = (
    *("part", "data", "unit", "rule", "statistic", "against", "value", "low", "high", "level"),
    *("null_low", "null_high", "null_draws", "null_p_value", "dose", "finding", "n", "replicates"),
    *("status", "reason"),
)


@dataclass(frozen=True, repr=False)
class Audit:
    """Print it for the whole report."""

    about: Row  # of `audits`
    domains: Sequence[Row]  # of `audit_verdicts`
    rows: Sequence[Row]  # of `audit_estimates`
    not_stored: str | None = None  # why the run file does not hold it

    @property
    def name(self) -> str:
        return str(self.about["audit"])

    @property
    def stored(self) -> bool:
        return self.not_stored is None

    @property
    def verdicts(self) -> dict[str, str]:
        """For each domain of questions."""
        return {row["domain"]: row["verdict"] for row in self.domains}

    @property
    def estimates(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=list(ESTIMATE_COLUMNS))

    def where(self, **equals: object) -> list[Row]:
        return [row for row in self.rows if all(row[key] == equals[key] for key in equals)]

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "audits": pd.DataFrame([self.about]),
            "audit_verdicts": pd.DataFrame(self.domains).assign(audit=self.name),
            "audit_estimates": self.estimates.assign(audit=self.name),
        }

    def __repr__(self) -> str:
        from probescope.pipelines.analyses.audit.wording import report

        return report(self)


def stored_audits(run: Run) -> list[Audit]:
    return [
        Audit(
            about,
            run.records("audit_verdicts", audit=about["audit"]),
            run.records("audit_estimates", ESTIMATE_COLUMNS, audit=about["audit"]),
        )
        for about in run.records("audits")
    ]


def complete(part: str, rows: Iterable[Row]) -> list[Row]:
    """With every column. A row that gives a reason is one that could not be estimated."""
    return [
        dict.fromkeys(ESTIMATE_COLUMNS)
        | {"part": part, "n": 0, "status": "not_estimable" if "reason" in row else "ok"}
        | row
        for row in rows
    ]
