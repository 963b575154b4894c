"""Traits of a dataset that would let a probe score well for the wrong reason."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from probescope.pipelines.core.cue import CUES
from probescope.pipelines.core.examples import LETTERS, Example, Question

_IMBALANCE = 3  # times the rows of the rarest label
_LEAST_AUC = 0.6
_STANDARD_ERRORS = 3  # so that chance alone seldom gives a warning


def label_cues(
    examples: Sequence[Example], labels: Sequence[str], always: Sequence[str]
) -> Iterator[str]:
    """For any labelled texts. The labels in `always` count even if no row has them."""
    counts = dict.fromkeys(always, 0) | Counter(labels)
    most, least = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
    if counts[most] > _IMBALANCE * counts[least] and counts[most] >= 5:
        yield (
            f"Imbalance: {counts[most]:,} rows are {most} and {counts[least]:,} are {least}. "
            "Accuracy will flatter a probe, and intervals hang on the rarer label."
        )
    yield from telling_cues(examples, labels)
    yield from control_characters([example.text for example in examples])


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


def telling_cues(examples: Sequence[Example], labels: Sequence[str]) -> Iterator[str]:
    """A warning for each cue that tells two labels apart by itself."""
    for name, cue in CUES.items():
        for higher, lower, auc in _telling(cue.columns(examples)[:, 0].tolist(), labels):
            yield (
                f"{name.capitalize()} alone predicts the label: {higher} rows are {cue.more} than "
                f"{lower} ones (AUC {auc:.2f}). A probe may read {name}."
            )


def _telling(values: Sequence[float], labels: Sequence[str]) -> Iterator[tuple[str, str, float]]:
    """The pairs of labels that a cue tells apart, by the Mann-Whitney statistic with ties."""
    by_label = defaultdict(list)
    for value, label in zip(values, labels, strict=True):
        by_label[label].append(value)
    for higher, lower in itertools.permutations(sorted(by_label), 2):
        first, second = by_label[higher], np.sort(by_label[lower])
        below = np.searchsorted(second, first, "left") + np.searchsorted(second, first, "right")
        pairs, total = len(first) * len(second), len(first) + len(second)
        auc = below.sum() / 2 / pairs
        ties = sum(n**3 - n for n in Counter(first + by_label[lower]).values())
        error = math.sqrt((total**3 - total - ties) / (total * (total - 1)) / 12 / pairs)
        if auc >= max(_LEAST_AUC, 0.5 + _STANDARD_ERRORS * error):
            yield higher, lower, auc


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
