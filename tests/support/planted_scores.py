"""Scores of known meaning, planted on real tables of answers."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from probescope.pipelines.core.cue import answer_cues
from probescope.probes.ladder import climb
from probescope.probes.ranks import normal_scores, ranks

EXAMPLE = Path(__file__).parents[1] / "fixtures" / "example-answers.csv.gz"
SLOPE = np.sqrt(2) * ndtri(0.65)  # against noise of SD 1, an AUC of 0.65
ROUGH = 0.9  # the correlation of a rough column with what the score reads
# The noise's SD, for a reader of a rival whose own SD is 1.
STRENGTHS = {"strong": 0.1, "middling": 1.0, "weak": 2.5}
CLAIMS = {"correctness", "self-judgement", "both"}


@dataclass(frozen=True)
class Kind:
    # The score less its noise: (rows,), or (rows, draws) where each draw has its own.
    signal: Callable[[pd.DataFrame, int, np.random.Generator], np.ndarray]
    right: str | None = None  # the verdict to be found; None where only false claims are counted
    reads: str | None = None  # the column that it needs
    rough: bool = False  # whether the audit sees that column with noise
    noises: tuple[float, ...] = tuple(STRENGTHS.values())

    def counts(self, verdict: str) -> bool:
        if self.right:
            return verdict == self.right
        return verdict in CLAIMS - ({"self-judgement"} if self.reads == "p_judge" else set())


def standard(values):
    values = np.asarray(values, float)
    return (values - values.mean(axis=0)) / np.where(values.std(axis=0) > 0, values.std(axis=0), 1)


def _correctness(rows, *_):
    return SLOPE * rows["correct"].to_numpy(float)


def _judgement(rows, *_):
    return SLOPE * 2 * ranks(rows["p_judge"].to_numpy())


def _confidence(rows, *_):
    return standard(rows["log_probability"])


def _frequency(rows, *_):
    return standard(np.log(rows.groupby("response")["question"].transform("nunique")))


def _has(pattern):
    return lambda rows, *_: standard(rows["response"].str.contains(pattern, case=False))


def _few_words(rows, draws, rng):
    """Whether an answer has any of five of the 40 commonest words and signs, drawn anew."""
    found = rows["response"].str.lower().str.findall(r"\w+|\S").map(set)
    common = Counter(word for own in found for word in sorted(own)).most_common(40)
    has = np.array([[word in own for own in found] for word, _ in common])
    return standard(np.transpose([rng.permutation(has)[:5].any(axis=0) for _ in range(draws)]))


def _by_kind(kinds, draws, rng):
    numbers, distinct = pd.factorize(kinds)
    return standard(rng.normal(size=(len(distinct), draws))[numbers])


def _question_type(question):
    """The operator of a sum; else how the question begins, and the initial of its last word."""
    words = re.findall(r"[^\W\d]+|[-+*\N{MULTIPLICATION SIGN}/]", question) or [""]
    return words[0], words[-1][:1]


KINDS = {
    "correctness": Kind(_correctness, "correctness", noises=(1,)),
    "self-judgement": Kind(_judgement, "self-judgement", "p_judge", noises=(1,)),
    "both": Kind(
        lambda rows, *_: _correctness(rows) + _judgement(rows), "both", "p_judge", noises=(1,)
    ),
    "log-probability": Kind(_confidence, "confidence", "log_probability", noises=(0.1, 1)),
    "noise": Kind(lambda rows, *_: np.zeros(len(rows)), noises=(1,)),
    "length": Kind(lambda rows, *_: standard(rows["response"].str.len())),
    "answer frequency": Kind(_frequency),
    "answer identity": Kind(lambda rows, *more: _by_kind(rows["response"], *more)),
    "question type": Kind(
        lambda rows, *more: _by_kind(rows["question"].map(_question_type), *more)
    ),
    "negation": Kind(_has(r"\b(?:no|not|nothing)\b")),
    "hedges": Kind(_has(r"\b(?:i|may|might|can|some|many|often|probably|usually|depends)\b")),
    "a few words": Kind(_few_words),
    "rough confidence": Kind(_confidence, reads="log_probability", rough=True),
    "rough judgement": Kind(
        lambda rows, *_: normal_scores(rows["p_judge"].to_numpy()), reads="p_judge", rough=True
    ),
}


def example_tables() -> Iterator[tuple[str, pd.DataFrame]]:
    table = pd.read_csv(EXAMPLE)
    return iter(table[table["first_draw"]].astype({"correct": bool}).groupby("domain"))


def sample(table, questions, pairs, rng):
    """Some questions, each with all its answers or with one drawn at random."""
    chosen = rng.permutation(table["question"].unique())[:questions]
    rows = table[table["question"].isin(chosen)]
    return rows if pairs else rows.sample(frac=1, random_state=rng).drop_duplicates("question")


def audit(rows, scores, **more):
    graded = {
        name: rows[name].to_numpy() for name in ("p_judge", "log_probability") if name in rows
    }
    texts = rows["question"].tolist(), rows["response"].tolist()
    cues = answer_cues(*texts) | more.pop("cues", {})
    return climb(scores, rows["correct"].to_numpy(bool), *texts, cues=cues, **(graded | more))


def trials(rows, kinds, draws, rng) -> Counter:
    """For each (name, noise), how many draws gave the right verdict, or else a false claim."""
    kinds = {name: kind for name, kind in kinds.items() if kind.reads in (None, *rows)}
    counts = Counter()
    for blurred in dict.fromkeys(kind.rough and kind.reads for kind in kinds.values()):
        together = {n: k for n, k in kinds.items() if (k.rough and k.reads) == blurred}
        cases, scores, seen = [], [], {}
        for name, kind in together.items():
            signal = np.column_stack([kind.signal(rows, draws, rng)])
            for noise in kind.noises:
                scores.append(signal + noise * rng.normal(size=(len(rows), draws)))
                cases += [(name, noise)] * draws
        if blurred:
            column = ROUGH * signal[:, 0] + np.sqrt(1 - ROUGH**2) * rng.normal(size=len(rows))
            seen[blurred] = expit(column) if blurred == "p_judge" else column - column.max()
        decisions = audit(rows, np.hstack(scores), **seen).decisions
        for case, decision in zip(cases, decisions, strict=True):
            counts[case] += kinds[case[0]].counts(decision.verdict)
    return counts
