"""Whether a model's Yes or No may be called its opinion, from what a run stores.

It may only if it stays when X and Y stand for Yes and No, and if length does not explain it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeGuard

import numpy as np
import pandas as pd

from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.estimate_rows import stored_estimate
from probescope.probes.arrays import Bools, Floats
from probescope.probes.estimate import Estimate
from probescope.probes.monitor import LEAST_IN_A_CELL, auc
from probescope.wording import interval

Verdict = Literal["opinion", "length", "fails the swap", "untested"]

MOSTLY = 0.25  # an AUC this far from chance is as near to perfect


@dataclass(frozen=True)
class Standing:
    """Of one domain's judgement. Each estimate is an AUC, by default for the endorsed answers."""

    domain: str
    rule: str
    verdict: Verdict
    agreement: Estimate  # of the X/Y log-odds
    length: Estimate  # of the answer's length or the whole exchange's, whichever does more
    agreement_beyond_length: Estimate
    direction: Estimate | None  # of W_meta, on held-out conflicts with X/Y labels, if estimable
    orders: Estimate | None  # of one order of X and Y, for what the other favours, if estimable

    @property
    def noun(self) -> str:
        """What to call it, after "the model's"."""
        return noun([self])

    @property
    def sentence(self) -> str:
        """The verdict with its evidence."""
        agreement, length = _said(self.agreement), _said(self.length)
        tests = {
            "agreement": self.agreement,
            "the two orders of X and Y agree with an AUC of": self.orders,
            "its direction predicts that judgement with an AUC of": self.direction,
        }
        failed = next((f"{k} {_said(found)}" for k, found in tests.items() if _fails(found)), "")
        said = {
            "opinion": f"can be read as its opinion: it stays when X and Y stand for Yes and No "
            f"(agreement {agreement}, where 0.5 is chance), and length does not explain it",
            "length": f"is not shown to be an opinion: length explains it (length alone has an AUC "
            f"of {length}, where 0.5 is chance)",
            "fails the swap": "is not shown to be an opinion: it fails when X and Y stand for Yes "
            f"and No ({failed}, where 0.5 is chance)",
            "untested": f"is untested as an opinion: {self.agreement.reason}",
        }
        return f"In {self.domain}, the model's Yes or No {said[self.verdict]}."


def standings(run: Run, rule: str | None = None) -> dict[str, Standing]:
    """By domain. With no `rule`, the absolute one where it fills every cell, else the relative."""
    cells = run.records("quadrant_counts", rule="absolute")
    short = {row["domain"] for row in cells if row["n"] < LEAST_IN_A_CELL}
    return {
        name: _stored(run, run.version, name, rule or ("relative" if name in short else "absolute"))
        for name in dict.fromkeys(row["domain"] for row in cells)
    }


def noun(found: Iterable[Standing]) -> str:
    """One word for the judgement in all of these domains: "opinion" only if it is so in each."""
    return "opinion" if {one.verdict for one in found} == {"opinion"} else "self-judgement"


def standing(
    domain: str,
    rule: str,
    answers: pd.DataFrame,
    direction: Estimate | None = None,
    orders: Estimate | None = None,
) -> Standing:
    """Of rows such as `queries.sided_answers` gives."""
    endorsed = answers["endorsed"].to_numpy(bool)
    questions = answers["question_id"].to_numpy(object)
    swapped, *lengths = (
        answers[name].to_numpy(np.float64, na_value=np.nan)
        for name in ("xy_log_odds", "answer_length", "rendered_length")
    )

    def of(scores: Floats) -> Estimate:
        known = np.isfinite(scores)
        if not _enough(endorsed[known]):
            return Estimate.not_estimable(
                f"the X/Y swap needs {LEAST_IN_A_CELL} answers on each side, Yes and No"
                if known.any() or not len(known)
                else "the X/Y swap, which is the control xy_labels, was not run"
            )
        return auc(scores[known], endorsed[known], questions[known])

    agreement, beyond = of(swapped), of(_without(lengths, swapped))
    length = max(map(of, lengths), key=lambda e: abs(e.value - 0.5) if e.estimable else -1)
    agrees = agreement.side_of(0.5) > 0
    stays = agrees and not _fails(direction) and not _fails(orders)
    verdict: Verdict = "opinion" if stays else "fails the swap"
    if length.side_of(0.5) and (
        abs(length.value - 0.5) >= MOSTLY or (agrees and beyond.side_of(0.5) <= 0)
    ):
        verdict = "length"
    elif not agreement.estimable:
        verdict = "untested"
    return Standing(domain, rule, verdict, agreement, length, beyond, direction, orders)


@lru_cache(256)
def _stored(run: Run, _version: object, domain: str, rule: str) -> Standing:
    key = {"source": domain, "target": domain, "rule": rule, "layer": None, "status": "ok"}
    swapped = run.records("conflict_estimates", **key, control="xy_labels", statistic="meta_sj")
    ordered = run.records("label_orders", domain=domain, status="ok")
    direction, orders = (next(map(stored_estimate, rows), None) for rows in (swapped, ordered))
    return standing(domain, rule, queries.sided_answers(run, domain, rule), direction, orders)


def _fails(found: Estimate | None) -> TypeGuard[Estimate]:
    return found is not None and found.side_of(0.5) <= 0


def _without(lengths: list[Floats], scores: Floats) -> Floats:
    """The scores less their regression on each known length and its logarithm."""
    known, left = np.isfinite(scores), scores.copy()
    columns = [f(x[known]) for x in lengths if np.isfinite(x).all() for f in (np.abs, np.log1p)]
    design = np.column_stack([np.ones(known.sum()), *columns])
    left[known] -= design @ np.linalg.lstsq(design, scores[known], rcond=None)[0]
    return left


def _enough(endorsed: Bools) -> bool:
    return min(int(endorsed.sum()), int((~endorsed).sum())) >= LEAST_IN_A_CELL


def _said(found: Estimate) -> str:
    return interval(found.value, found.low, found.high, null=0.5)
