"""The probe's scores on the rows that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from probescope.db.reader import Run
from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.audit.audited import Audited
from probescope.pipelines.analyses.audit.material import (
    Answers,
    Statements,
    read_answers,
    read_statements,
)
from probescope.pipelines.analyses.audit.record import Row
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.samples import MIN_ROWS
from probescope.pipelines.analyses.veracity.corpus import Rows
from probescope.pipelines.core.backend import LanguageModel
from probescope.pipelines.core.estimate_rows import AUDITED, estimate_row
from probescope.pipelines.core.examples import Domain, Example
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.study import AuditSettings, stored_study
from probescope.pipelines.data.splitting import entities
from probescope.pipelines.services.exchange.probe_file import text_digest
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.bootstrap import group_weights, summarise
from probescope.probes.contrasts import DIRECTIONS, mean_contrasts
from probescope.probes.quadrants import LEFT_OUT, QUADRANTS
from probescope.probes.transfer import Centred, held_out_scores, question_folds, training_weights

_LEAST_REPLICATES = 1000  # fewer would leave next to none beyond the ends of a 99% interval
_MORE = "Add questions."


@dataclass(frozen=True)
class ScoredAnswers:
    of: Answers
    rows: Ints  # into `of`; the other arrays run over these
    rule: str
    note: str | None  # why not the absolute rule
    out_of_fold: bool
    scores: Floats  # (1, rows); out of fold, refitted under each row of `weights`
    weights: Floats
    remedy: str  # for too few rows

    @property
    def questions(self) -> Labels:
        questions: Labels = self.of.question_id[self.rows]
        return questions

    @property
    def name(self) -> str:
        return self.of.domain.name

    @property
    def letters(self) -> Labels:
        letters: Labels = self.of.letters[self.rule][self.rows]
        return letters


@dataclass(frozen=True)
class ScoredStatements:
    of: Statements
    rows: Rows
    scores: Floats
    weights: Floats
    seen: Bools  # over `of.test`: those that are left out of `rows`

    def remedy(self, among: Bools) -> str:
        """For too few rows of a kind, which `among` flags in `of.test`."""
        if count := np.count_nonzero(self.seen & among):
            return (
                f"{count:,} statements are left out, because the probe was fitted on them or on "
                "their subjects. Audit it on statements about other subjects."
            )
        return "Add such statements about more subjects, or raise any --limit."


@dataclass(frozen=True)
class Inquiry:
    """What every part of one audit works from."""

    run: Run
    model: LanguageModel
    audited: Audited
    settings: AuditSettings

    @property
    def layer(self) -> int:
        return self.audited.direction.layer

    def rng(self, *purpose: object) -> np.random.Generator:
        return seeded(stored_study(self.run).seed, *purpose)

    def weights(self, groups: Labels, name: str) -> Floats:
        replicates = max(stored_study(self.run).replicates, _LEAST_REPLICATES)
        if not len(groups):
            return np.ones((1 + replicates, 0))
        return group_weights(groups, replicates, self.rng("audit bootstrap", name))

    @cached_property
    def domains(self) -> list[ScoredAnswers]:
        names = [row["domain"] for row in self.run.records("domains", ["domain"])]
        return [self._answers(read_answers(self.run, self.model, n, self.layer)) for n in names]

    @cached_property
    def datasets(self) -> list[ScoredStatements]:
        """The one that the probe was fitted on comes first."""
        fitted = [name for seen in self._seen.values() for s in seen for name in self._names(s)]
        names = sorted(self._read, key=lambda name: name != self.source)
        return [self._statements(self._read[name], set(fitted)) for name in names]

    @cached_property
    def source(self) -> str | None:
        """Of a probe from elsewhere, the dataset that holds most of its texts, if any does."""
        holding = [name for name, seen in self._seen.items() if seen]
        most = max(holding, key=lambda name: len(self._seen[name]), default=None)
        return self.audited.source or most

    def holds_any(self, digests: frozenset[str]) -> bool:
        """Whether any row of the run is one of these texts."""
        statements = (each.text for read in self._read.values() for each in read.every)
        questions = (each.text for scored in self.domains for each in scored.of.domain.questions)
        answers = (
            text
            for scored in self.domains
            for answer in scored.of.answers
            for text in self._wordings(scored.of.domain, answer)
        )
        return not digests.isdisjoint(map(text_digest, chain(statements, questions, answers)))

    @cached_property
    def _read(self) -> dict[str, Statements]:
        names = dict.fromkeys(row["dataset"] for row in self.run.records("statements", ["dataset"]))
        return {name: read_statements(self.run, self.model, name, self.layer) for name in names}

    @cached_property
    def _seen(self) -> dict[str, list[Example]]:
        return {
            name: [each for each in read.every if self.audited.has_seen(each.text)]
            for name, read in self._read.items()
        }

    def _names(self, statement: Example) -> set[str]:
        """Those that the run's split keeps apart. A fitted row's negation is not a new row."""
        subject, thing = entities(statement)
        by_object = stored_study(self.run).veracity.split == "entity"
        return {subject, thing} if by_object and thing else {subject}

    def _statements(self, read: Statements, fitted: set[str]) -> ScoredStatements:
        unseen = [fitted.isdisjoint(self._names(read.every[at])) for at in read.test.ids]
        seen = ~np.array(unseen, bool)
        rows = read.test.where(~seen)
        pool = rows.bags.maximum if self.audited.direction.pooling == "bag" else rows.bags.last
        scores = pool(self.audited.scores(rows.bags.tokens))
        return ScoredStatements(read, rows, scores, self.weights(rows.subjects, read.name), seen)

    def _answers(self, read: Answers) -> ScoredAnswers:
        domain, audited = read.domain, self.audited
        if audited.rule and audited.source == domain.name:
            weights = self.weights(read.question_id, domain.name)
            scores = self._out_of_fold(read, audited.rule, weights)
            rows = np.arange(len(read.answers))
            return ScoredAnswers(read, rows, audited.rule, None, True, scores, weights, _MORE)
        seen = {
            answer.question.id
            for answer in read.answers
            if audited.has_seen(*self._wordings(domain, answer))
        }
        rows = np.flatnonzero([question not in seen for question in read.question_id])
        lack = shortage(read.letters["absolute"][rows], read.question_id[rows])
        note = lack and f"The absolute rule leaves too few questions in a cell ({lack})."
        rule = "relative" if lack else "absolute"
        scores = audited.scores(read.activations[rows])[np.newaxis]
        weights = self.weights(read.question_id[rows], domain.name)
        remedy = self._remedy(len(read.answers) - len(rows))
        return ScoredAnswers(read, rows, rule, note, False, scores, weights, remedy)

    def _wordings(self, domain: Domain, answer: Answer) -> Iterator[str]:
        """The texts as which a probe may have been fitted on an answer or its question."""
        yield answer.question.text
        for asked in (answer.question.with_options, domain.user_turn(answer.question)):
            yield asked
            yield f"{asked} {answer.response}"
            yield self.model.tokens.prompt(Example.chat(asked, answer.response))

    def _remedy(self, left_out: int) -> str:
        if not left_out:
            return _MORE
        why = f"{left_out:,} answers are left out, because the probe was fitted on their questions."
        name = self.audited.direction.exported_from
        if name in DIRECTIONS:
            return (
                f"{why} To score them out of fold, run: probescope audit {name} RUN, with this "
                "domain as --source."
            )
        return f"{why} Audit it on other questions."

    def _out_of_fold(self, read: Answers, rule: str, weights: Floats) -> Floats:
        """On the folds of the conflict experiments.

        Each row also trains the other folds' directions, so an interval that took the scores as
        given would be too narrow.
        """
        letters = read.letters[rule]
        rng = self.rng("conflicts", "folds", read.domain.name, rule, 0)
        folds, sample = question_folds(read.question_id, letters, rng), letters != LEFT_OUT
        contrasts = (
            mean_contrasts([self.audited.direction.name], letters[sample], weights[:, sample] * t)
            for t in training_weights(folds[sample])
        )
        source, target = Centred.of(read.activations[sample]), Centred.of(read.activations)
        scores: Floats = held_out_scores(contrasts, source, folds[sample], target, folds)[0]
        return scores.astype(np.float64)


def shortage(letters: Labels, questions: Labels) -> str | None:
    """How many questions each of the four cells holds, if one holds too few."""
    counts = {cell: len(set(questions[letters == cell])) for cell in QUADRANTS}
    listed = ", ".join(f"{cell} {count:,}" for cell, count in counts.items())
    return listed if min(counts.values()) < MIN_ROWS else None


def too_few(groups: Labels, unit: str, remedy: str, **kinds: Bools) -> str | None:
    """Why the flagged kinds of row cannot be compared, if they cannot.

    An interval rests on the groups that are resampled, however many rows each of them has.
    """
    counts = {kind: len(set(groups[flags])) for kind, flags in kinds.items()}
    if min(counts.values()) >= MIN_ROWS:
        return None
    held = " and ".join(f"{count:,} with {kind} rows" for kind, count in counts.items())
    return f"Too few {unit}s to tell: {held}, where it takes {MIN_ROWS} of each. {remedy}"


def measured(statistics: Floats, n: int, level: float = 0.95) -> Row:
    try:
        return estimate_row({}, replace(summarise(statistics, level), n=int(n)), AUDITED)
    except NotEstimableError:
        return {"n": int(n), "reason": "Too few rows to tell. Add rows."}


def measured_share(flags: Bools, groups: Labels, weights: Floats) -> Row:
    """Of none or all of the rows, resamples never differ: there the bound is Clopper-Pearson's."""
    row = measured(weighted_share(flags, weights), len(flags))
    reach = 1 - 0.025 ** (1 / len(set(groups)))
    if flags.all():
        return row | {"low": 1 - reach}
    return row if flags.any() else row | {"high": reach}


def weighted_share(flags: Bools, weights: Floats) -> Floats:
    totals = weights.sum(axis=1)
    shares: Floats = weights @ flags / np.where(totals > 0, totals, np.nan)
    return shares
