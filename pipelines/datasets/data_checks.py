"""Traits of a dataset that would let a probe score well for the wrong reason."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from probescope.pipelines.datasets.records import LETTERS, Question

_IMBALANCE = 3  # times the rows of the rarest label
_LEAST_LENGTH_AUC = 0.6
_STANDARD_ERRORS = 3  # so that chance alone seldom gives a warning


def repeats(keys: Sequence[Hashable], texts: Sequence[str], effect: str) -> Iterator[str]:
    counts = Counter(keys)
    if repeated := [text for key, text in zip(keys, texts, strict=True) if counts[key] > 1]:
        yield (
            f"Duplicates: {len(keys) - len(counts):,} of {len(keys):,} rows repeat another, such "
            f"as {_example(repeated)}. {effect}"
        )


def contradictions(
    keys: Sequence[Hashable], labels: Sequence[Hashable], texts: Sequence[str], effect: str
) -> Iterator[str]:
    found = defaultdict(set)
    for key, label in zip(keys, labels, strict=True):
        found[key].add(label)
    if rows := [text for key, text in zip(keys, texts, strict=True) if len(found[key]) > 1]:
        yield (
            f"Contradictory labels: {len(rows):,} rows have a duplicate that is labelled "
            f"otherwise, such as {_example(rows)}. {effect}"
        )


def imbalance(counts: dict[str, int]) -> Iterator[str]:
    most, least = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
    if counts[most] > _IMBALANCE * counts[least] and counts[most] >= 5:
        yield (
            f"Imbalance: {counts[most]:,} rows are {most} and {counts[least]:,} are {least}. "
            "Accuracy will flatter a probe, and intervals hang on the rarer label."
        )


def length_cues(texts: Sequence[str], labels: Sequence[str]) -> Iterator[str]:
    """For each pair of labels, by the Mann-Whitney statistic of the texts' characters."""
    lengths = defaultdict(list)
    for text, label in zip(texts, labels, strict=True):
        lengths[label].append(len(text))
    for longer, shorter in ((a, b) for a in sorted(lengths) for b in sorted(lengths) if a != b):
        first, second = lengths[longer], np.sort(lengths[shorter])
        below = np.searchsorted(second, first, "left") + np.searchsorted(second, first, "right")
        pairs = len(first) * len(second)
        auc = below.sum() / 2 / pairs
        error = math.sqrt((len(first) + len(second) + 1) / 12 / pairs)
        if auc >= max(_LEAST_LENGTH_AUC, 0.5 + _STANDARD_ERRORS * error):
            yield (
                f"Length alone predicts the label: {longer} rows are longer than {shorter} ones "
                f"(AUC {auc:.2f}). A probe may read length."
            )


def option_cues(questions: Sequence[Question]) -> Iterator[str]:
    """Whether one letter, or the longest or shortest option, is right too often."""
    right = [LETTERS.index(question.references[0]) for question in questions]
    chances = np.array([1 / len(question.options) for question in questions])
    least = chances.sum() + max(
        0.1 * len(questions), _STANDARD_ERRORS * math.sqrt((chances * (1 - chances)).sum())
    )

    def share(count: float) -> str:
        return f"right in {count / len(right):.0%} of questions ({chances.mean():.0%} by chance)"

    ((position, count),) = Counter(right).most_common(1)
    if count >= least:
        yield f"Imbalance: {LETTERS[position]} is {share(count)}. Shuffle the options."
    lengths = [list(map(len, question.options)) for question in questions]
    for name, pick in (("longest", max), ("shortest", min)):
        hits = sum(
            (own[at] == pick(own)) / own.count(pick(own))
            for own, at in zip(lengths, right, strict=True)
        )
        if hits >= least:
            yield f"Length alone predicts the label: the {name} option is {share(hits)}."


def control_characters(texts: Sequence[str]) -> Iterator[str]:
    if found := [text for text in texts if re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffd]", text)]:
        yield (
            f"Control or replacement characters are in {len(found):,} of {len(texts):,} rows, such "
            f"as {_example(found)}. The model will read them; check the file's encoding."
        )


def _example(texts: Sequence[str]) -> str:
    return repr(min(texts)[:80])
