"""A correctness probe before and after it ignores the model's judgement and confidence.

    python -m benchmarks.ignoring [--probe logistic] [--layers 13 16 19]

It is fitted on a small model's answers in one domain. The audit's ladder then takes its scores of
that domain's held-out questions, over five folds, and of all the other domain's.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from benchmarks import real_rows
from probescope.pipelines.analyses.audit.scores import ScoreTable, audit_table
from probescope.pipelines.analyses.veracity.corpus import Rows
from probescope.pipelines.analyses.veracity.fitting import fit
from probescope.pipelines.analyses.veracity.scoring import score
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.probe import PROBES
from probescope.pipelines.core.study import Study
from probescope.probes.arrays import Floats
from probescope.probes.bags import Bags
from probescope.wording import interval

DOMAINS = ("geography", "arithmetic")
RIVALS = {"judgement": "p_judge", "log_probability": "log_probability"}
STEPS = ("other_label", "surface_cues", "confidence")
STUDY = Study(name="ignoring", model=real_rows.MODEL, statements=["answers"])


def rows_of(table: pd.DataFrame, last: Floats, ignore: bool) -> Rows:
    return Rows(
        np.arange(len(table)),
        np.array(list(map(Example.chat, table["question"], table["response"])), object),
        np.where(table["correct"].to_numpy(bool), "true", "false"),
        table["question"].to_numpy(object),
        np.zeros(len(table), bool),
        Bags.singletons(last),
        np.ones(len(table), bool),
        {name: table[column].to_numpy() for name, column in RIVALS.items() if ignore},
    )


def log_odds(probe: str, layer: int, train: Rows, test: Rows) -> Floats:
    (fitted,) = fit(STUDY, PROBES[probe], layer, train, [None])
    false, true = score(fitted.probe, test)["last_token"].logits.T
    return np.asarray(true - false)


def out_of_fold(probe: str, layer: int, rows: Rows) -> Floats:
    scores = np.empty(len(rows))
    for _, held_out in GroupKFold(5).split(rows.ids, groups=rows.subjects):
        test = np.isin(rows.ids, held_out)
        scores[test] = log_odds(probe, layer, rows.where(~test), rows.where(test))
    return scores


def audited(table: pd.DataFrame, scores: Floats) -> list[str]:
    """The AUC, the rank correlation with each rival within labels, the ladder, the verdict."""
    columns = {column: table[column].to_numpy() for column in RIVALS.values()}
    texts = table["question"].tolist(), table["response"].tolist()
    (verdict,), measures = audit_table(
        ScoreTable("", {"score": scores}, table["correct"].to_numpy(bool), *texts, **columns)
    )
    found = {(each.statistic, each.against): each.estimate for each in measures}
    shown = [found["auc", None], *(found["oc_effect", step] for step in STEPS)]
    auc, *steps = (interval(each.value, each.low, each.high) for each in shown)
    within = table.assign(score=scores).groupby("correct")[["score", *columns]].rank(pct=True)
    follows = [f"{within['score'].corr(within[column]):.2f}" for column in columns]
    return [auc, *follows, *steps, verdict.verdict + ", reversed" * verdict.reversed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probe", default="logistic", choices=["logistic", "mean_difference"])
    parser.add_argument("--layers", type=int, nargs="+", default=[16], choices=real_rows.LAYERS)
    given = parser.parse_args()
    data = {domain: real_rows.answers(domain) for domain in DOMAINS}
    print(", ".join(f"{domain}: {len(table):,} answers" for domain, (table, _) in data.items()))
    print("| Layer | Fitted on | Scored on | Ignores | AUC | Judgement | Log-probability ", end="")
    print("| Judgement fixed | Surface cues out | Confidence out | Verdict |\n" + "|---" * 11 + "|")
    for layer, source, target, ignore in product(given.layers, DOMAINS, DOMAINS, (False, True)):
        train, test = (rows_of(data[x][0], data[x][1][layer], ignore) for x in (source, target))
        if source == target:
            scores = out_of_fold(given.probe, layer, train)
        else:
            scores = log_odds(given.probe, layer, train, test)
        cells = [str(layer), source, "held out" if source == target else target]
        cells += ["both" if ignore else "nothing", *audited(data[target][0], scores)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
