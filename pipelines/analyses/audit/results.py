"""An audit's facts, and their tables in a run file. Reading them needs no mathematics."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import pandas as pd

from probescope.db.reader import Run
from probescope.pipelines.core.estimate_rows import AUDITED, estimate_row, stored_estimate
from probescope.probes.estimate import Estimate

LADDER = "ladder"  # the `method` of today's rule
EFFECTS = {"correctness": "oc_effect", "self-judgement": "sj_effect"}  # and their statistics


@dataclass(frozen=True)
class AuditSetup:
    """What was audited: a row of `audits`, where the schema explains each column."""

    audit: str
    probe: str
    fingerprint: str
    answers: str | None
    higher_is_true: bool | None = True
    source: str | None = None
    rule: str | None = None
    layer: int | None = None
    pooling: str | None = None
    answer_pooling: str | None = None
    fitted_on: int | None = None
    settings: str = "{}"
    notes: Sequence[str] | None = ()
    unused_columns: Sequence[str] | None = ()
    method: str | None = LADDER
    unpublished: Sequence[str] | None = ()

    @property
    def has_own_name(self) -> bool:
        """Whether its name says more than its probe and layer do."""
        parts = (self.probe, self.source, self.rule, f"L{self.layer}")
        return self.audit != "-".join(filter(None, parts))


@dataclass(frozen=True)
class DomainVerdict:
    """One score's verdict in one domain: a row of `audit_verdicts`."""

    domain: str
    score: str | None
    verdict: str
    reversed: bool
    n: int
    questions: int | None
    rule: str
    untested: Sequence[str] | None
    behind: Sequence[str] | None
    reversed_effects: Sequence[str] | None
    cue: str | None
    questions_needed: int | None
    incomplete: int | None
    left_out: int
    out_of_fold: bool


@dataclass(frozen=True)
class Measure:
    """An estimate and what it is of: a row of `audit_estimates`."""

    part: str
    data: str | None
    statistic: str | None
    estimate: Estimate
    against: str | None = None
    score: str | None = None
    unit: str | None = "answer"
    rule: str | None = None
    dose: float | None = None


_KEYS = [field.name for field in fields(Measure) if field.name != "estimate"]


@dataclass(frozen=True)
class AuditFacts:
    """All that one audit found."""

    setup: AuditSetup
    domains: Sequence[DomainVerdict]
    measures: Sequence[Measure]

    @property
    def name(self) -> str:
        return self.setup.audit

    @property
    def by_earlier_rule(self) -> bool:
        return self.setup.method != LADDER

    @property
    def scores(self) -> list[str | None]:
        return list(dict.fromkeys(found.score for found in self.domains))

    @property
    def verdicts(self) -> dict[str, Any]:
        """Each domain's verdict. With several scores, there is such a dict for each score."""
        by_score: dict[str, dict[str, str]] = {}
        for found in self.domains:
            by_score.setdefault(str(found.score), {})[found.domain] = found.verdict
        return by_score if len(by_score) > 1 else next(iter(by_score.values()), {})

    @property
    def untested(self) -> list[str]:
        """The columns whose rival could not be held fixed, in one domain or more."""
        return list(dict.fromkeys(name for found in self.domains for name in found.untested or ()))

    @property
    def estimates(self) -> pd.DataFrame:
        """Every number."""
        rows = [
            estimate_row({key: getattr(each, key) for key in _KEYS}, each.estimate, AUDITED)
            for each in self.measures
        ]
        return pd.DataFrame(rows, columns=[*_KEYS, *AUDITED.values(), "n", "status", "reason"])

    def where(self, **equals: object) -> list[Measure]:
        return [m for m in self.measures if all(getattr(m, k) == v for k, v in equals.items())]

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "audits": pd.DataFrame([asdict(self.setup)]),
            "audit_verdicts": pd.DataFrame(map(asdict, self.domains)).assign(audit=self.name),
            "audit_estimates": self.estimates.assign(audit=self.name),
        }


def stored_audits(run: Run) -> list[AuditFacts]:
    """Those of today's rule come first, and among them a user's own before the study's."""
    columns = [field.name for field in fields(DomainVerdict)]
    audits = [
        AuditFacts(
            AuditSetup(**setup),
            [
                DomainVerdict(**row)
                for row in run.records("audit_verdicts", columns, audit=setup["audit"])
            ],
            [
                Measure(estimate=stored_estimate(row, AUDITED), **{key: row[key] for key in _KEYS})
                for row in run.records("audit_estimates", audit=setup["audit"])
            ],
        )
        for setup in run.records("audits")
    ]
    return sorted(audits, key=lambda each: (each.by_earlier_rule, is_the_studys(run, each.setup)))


def is_the_studys(run: Run, setup: AuditSetup) -> bool:
    """Whether a stage of the run made this audit, and no user asked for it apart."""
    return not setup.has_own_name and bool(run.records("stages", stage=f"audit:{setup.probe}"))
