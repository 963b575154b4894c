"""The rule that turns the slopes of a ladder into a verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.slopes import LITTLE_LEFT, Fit, Statistic

Verdict = Literal[
    "too few rows",
    "no effect",
    "correctness",
    "self-judgement",
    "both",
    "confidence",
    "surface cue",
    "none found",
]
EffectName = Literal["correctness", "self-judgement"]
Step = Literal["alone", "other_label", "surface_cues", "confidence"]

WORDS = "words"  # the name of the text itself among the cues
LEAST_QUESTIONS, LEAST_OF_A_LABEL = 30, 10
NO_EFFECT_AUC = 0.55
# In standard errors. The first bar has two sides, and picks the side for the other two.
FIRST_BAR, LAST_BAR, MARGIN_BAR = 2.6, 2.2, 1.0
INTERVAL_BAR = float(ndtri(0.975))
LEAST_MARGIN = 1 / 3
MOST_BORNE = 10.0  # where the rivals take nothing, an effect bears any margin
MOST_GROWTH = 20  # the estimates are too rough to say what still more questions would show

# Words are picked to fit the score, so they explain up to this many questions' spread by chance.
_WORDS_HANDICAP = 15
_POWER = float(ndtri(0.8))


@dataclass(frozen=True)
class Effect:
    holds: bool  # at the last step, with the margins
    reversed: bool  # it passes the first bar, and the score is lower for the right or the endorsed
    margins: dict[Step, float]  # the further loss asked for, as a share of what each step took
    largest_margin: float | None  # borne at all steps alike; None where even 0 is not
    # The share of the effect that each cue takes alone; empty unless it passes the first bar.
    taken: dict[str, float]


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    effects: dict[EffectName, Effect] = field(default_factory=dict)
    behind: tuple[EffectName, ...] = ()  # the effects that the verdict speaks of
    cue: str | None = None  # for "surface cue": the one that takes most
    questions_needed: int | None = None  # for "none found": in all, if more would decide

    @property
    def reversed(self) -> bool:
        return any(self.effects[name].reversed for name in self.behind)


@dataclass(frozen=True)
class Rungs:
    """One effect's fits. Each method gives a value for every score."""

    fits: dict[Step, Fit]  # in order, without the steps whose rival is untested
    single_cues: dict[str, Fit]  # `first`, with only that cue added
    margins: dict[Step, float]  # for each step after the first
    freedom: float  # the degrees of freedom of Student's t

    @property
    def first(self) -> Fit:
        return self.fits.get("other_label", self.fits["alone"])

    @property
    def last(self) -> Step:
        return list(self.fits)[-1]

    @property
    def side(self) -> Floats:
        side: Floats = np.sign(self.first.slope.value)
        return side

    def bar(self, normal: float) -> float:
        """The t-value that is as rare as this normal one."""
        return float(stdtrit(self.freedom, ndtr(normal)))

    def passes(self) -> Bools:
        return np.abs(self.first.slope.t) > self.bar(FIRST_BAR)

    def tests(self, step: Step) -> tuple[Floats, Floats]:
        """The (3, scores) t-values that must clear the (3, 1) bars to hold at `step`."""
        slope = rest = self.fits[step].slope
        for (name, before), (later, after) in pairwise(self.fits.items()):
            if name == step:
                break
            rest = rest - (before.slope - after.slope) * self.margins[later]
        bars = [[self.bar(each)] for each in (FIRST_BAR, LAST_BAR, MARGIN_BAR)]
        return self.side * np.array([self.first.slope.t, slope.t, rest.t]), np.array(bars)

    def holds(self, step: Step) -> Bools:
        return np.asarray(np.greater(*self.tests(step)).all(axis=0))

    def halved(self, before: Fit, after: Fit) -> Bools:
        """Whether a step takes half of the effect, or gives the label, to which no score can add.

        A step that only takes the last of a label which was nearly gone does not give it.
        """
        given = np.isnan(after.slope.value) & (before.label_left > 2 * LITTLE_LEFT)
        return given | (self.side * after.slope.value <= self.side * before.slope.value / 2)

    def largest_margin(self) -> Floats:
        """The least `m` at which `b - m (b0 - b)` meets its bar: a root of a quadratic."""
        slope, bar = self.fits[self.last].slope, self.bar(MARGIN_BAR)
        taken = self.fits["alone"].slope - slope

        def excess(one: Statistic, other: Statistic) -> Floats:
            covariance: Floats = (one.terms * other.terms).sum(axis=0)
            return one.value * other.value - bar**2 * covariance

        a, b, c = excess(taken, taken), excess(slope, taken), excess(slope, slope)
        with np.errstate(invalid="ignore", divide="ignore"):
            root = c / (b + np.sqrt(b**2 - a * c))
        borne = np.where(root > 0, np.minimum(root, MOST_BORNE), MOST_BORNE)
        return np.where(np.greater(*self.tests(self.last))[:2].all(axis=0), borne, np.nan)

    def probit(self, step: Step, scores: int | slice = slice(None)) -> Statistic:
        """The slope on the scale whose normal distribution function is an AUC.

        The first step has its own spread, so that it is close to the score's plain AUC.
        """
        slope = self.fits[step].slope[scores]
        spread = (self.fits[step] if step == "alone" else self.first).spread[scores]
        ratio = slope.value / spread.value
        terms = (slope.terms - ratio * spread.terms) / spread.value
        return Statistic(ratio, terms) * math.sqrt(0.5)

    def growth_to_hold(self) -> Floats:
        """By what factor the questions must grow for this effect to hold 4 times in 5."""
        t, bars = self.tests(self.last)
        with np.errstate(divide="ignore"):
            growth: Floats = (((bars + _POWER) / np.where(t > 0, t, 0)) ** 2).max(axis=0)
        return growth

    def growth_to_vanish(self) -> Floats:
        """By what factor they must grow for the first step's interval to show no effect."""
        alone = self.probit("alone")
        room = np.maximum(ndtri(NO_EFFECT_AUC) - np.abs(alone.value), 0)
        with np.errstate(divide="ignore"):
            growth: Floats = (self.bar(INTERVAL_BAR) * alone.error / room) ** 2
        return growth

    def taken(self, score: int) -> dict[str, float]:
        whole = self.first.slope.value[score]
        shares = {n: float(1 - f.slope.value[score] / whole) for n, f in self.single_cues.items()}
        return {name: share for name, share in shares.items() if not math.isnan(share)}

    def main_cue(self, score: int) -> str:
        """Of the cues that take about the most, the one that explains most of the score.

        The words stand in for every other cue, so the amounts taken often differ only by chance.
        A cue that gives the label comes before all others.
        """
        fits = self.single_cues
        if deciding := [name for name, fit in fits.items() if np.isnan(fit.slope.value[score])]:
            return min(deciding, key=lambda name: fits[name].label_left)
        taken = self.taken(score)
        most = fits[max(taken, key=taken.__getitem__)].slope[score]
        near = [name for name, fit in fits.items() if abs((fit.slope[score] - most).t[0]) < 2]
        handicap = {WORDS: 1 + _WORDS_HANDICAP / len(most.terms)}
        left = {name: fits[name].spread.value[score] * handicap.get(name, 1) for name in near}
        return min(left, key=left.__getitem__)


def rough_margin(rival: Fit) -> float:
    """The margin for a graded rival, from its own regression on the columns held with it.

    Errors in the rival's column weigh more, the less of it those columns leave. For a column that
    correlates 0.9 with the truth, normal theory asks for 0.19 / (0.81 - explained). Skewed columns
    need more, so this line lies above that curve. At the cap, half of an effect must be left.
    """
    return min(0.5 + 1.5 * (1 - rival.label_left), 1.0)


def enough_questions(questions: Ints, correct: Bools) -> bool:
    """`questions` holds each row's question number."""
    fewest = min(len(np.unique(questions[rows])) for rows in (correct, ~correct))
    return len(np.unique(questions)) >= LEAST_QUESTIONS and fewest >= LEAST_OF_A_LABEL


def decide(effects: Mapping[EffectName, Rungs]) -> tuple[Decision, ...]:
    """A decision for each score."""
    holds, passes, borne, confidence, surface = {}, {}, {}, {}, {}
    for name, rungs in effects.items():
        cued, last = rungs.fits["surface_cues"], rungs.fits[rungs.last]
        holds[name], passes[name] = rungs.holds(rungs.last), rungs.passes()
        borne[name] = rungs.largest_margin()
        confidence[name] = rungs.holds("surface_cues") & rungs.halved(cued, last)
        surface[name] = passes[name] & rungs.halved(rungs.first, cued)
    to_vanish = np.max([rungs.growth_to_vanish() for rungs in effects.values()], axis=0)
    to_hold = np.min([rungs.growth_to_hold() for rungs in effects.values()], axis=0)
    questions = len(effects["correctness"].first.slope.terms)

    def decision(score: int) -> Decision:
        found = {
            name: Effect(
                bool(holds[name][score]),
                bool(passes[name][score] and rungs.side[score] < 0),
                rungs.margins,
                None if np.isnan(borne[name][score]) else float(borne[name][score]),
                rungs.taken(score) if passes[name][score] else {},
            )
            for name, rungs in effects.items()
        }

        def those(flags: dict[EffectName, Bools]) -> tuple[EffectName, ...]:
            return tuple(name for name in effects if flags[name][score])

        if to_vanish[score] <= 1:
            return Decision("no effect", found)
        if behind := those(holds):
            return Decision("both" if len(behind) == 2 else behind[0], found, behind)
        if behind := those(confidence):
            return Decision("confidence", found, behind)
        if behind := those(surface):
            clearest = max(behind, key=lambda name: abs(effects[name].first.slope.t[score]))
            return Decision("surface cue", found, behind, effects[clearest].main_cue(score))
        needed = questions * min(to_hold[score], to_vanish[score])
        if not needed <= MOST_GROWTH * questions:
            return Decision("none found", found)
        unit = 10 ** (int(math.log10(needed)) - 1)  # it is good to two figures at best
        return Decision("none found", found, questions_needed=math.ceil(needed / unit) * unit)

    return tuple(map(decision, range(len(to_hold))))
