"""The methods for a paper, written from what a run stored, so they tell only of what was done."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from probescope.app import latex
from probescope.app.names import Row, is_baseline, probe_order
from probescope.app.sections.references import (
    CONFORMAL,
    OF_PROBES,
    SELF_JUDGEMENT,
    TRILEMMA,
    Reference,
)
from probescope.app.sections.section import Notice, Section, Sentence, grouped, measured
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.analyses.audit import wording as audit_wording
from probescope.pipelines.analyses.audit.results import stored_audits
from probescope.pipelines.analyses.opinion import MOSTLY, standings
from probescope.pipelines.core.probe import PROBE_NAMES, direction_name
from probescope.pipelines.core.study import stored_study
from probescope.wording import counted, listed, printable

Piece: TypeAlias = str | Reference

_PROBES = {
    "sawmil": "sAwMIL, a multiple-instance SVM on bags of tokens",
    "svm": "one-against-rest SVMs",
    "mean_difference": "the mean-difference probe with a shrunk pooled covariance",
    "ttpd": "TTPD",
    "supervised_pca": "supervised PCA",
    "logistic": "logistic regression",
    "mean_logistic": "logistic regression on the mean of the tokens",
    "attention": "an attention-pooled probe",
    "ccs": "contrast-consistent search",
    "shuffled_labels": "logistic regression on shuffled labels",
    "char_ngrams": "a classifier of character n-grams",
    "length": "a classifier of the text's length",
}
_CONTROLS = {
    "source_fixed_effects": "question fixed effects in the source",
    "target_fixed_effects": "question fixed effects in the target",
    "residualised": "residualising on log-probability and token count",
    "letter_effects": "effects of the option's letter",
    "length_matched": "length matching",
    "xy_labels": "judging with X/Y labels",
    "second_draw": "a second draw of pairs",
    "threshold_sweep": "a sweep of the threshold",
    "shuffled_labels": "shuffled labels",
    "random_directions": "random directions",
}
_RIVALS = {"p_judge": "the judgement", "log_probability": "log-probability", "response": "the text"}
_UNSIGNED = "probescope does not know the authors, venue or year of “{}”. Add them."


@dataclass(frozen=True)
class Methods:
    paragraphs: Sequence[Sequence[Piece]]

    @property
    def references(self) -> list[Reference]:
        """In the order in which they are first cited."""
        pieces = (piece for paragraph in self.paragraphs for piece in paragraph)
        return list({p.key: p for p in pieces if isinstance(p, Reference)}.values())

    @property
    def remarks(self) -> list[str]:
        """What is left for the paper's author to do."""
        unsigned = (each for each in self.references if "author" not in each.fields)
        return [_UNSIGNED.format(each.fields["title"]) for each in unsigned]

    def section(self) -> Section:
        return Section(
            sentences=list(map(Sentence, self._numbered())),
            notices=list(map(Notice, self.remarks)),
        )

    def plain(self) -> bytes:
        lines = [*self._numbered(), *self.remarks]
        return ("\n\n".join(map(printable, lines)) + "\n").encode()

    def latex(self) -> bytes:
        body = self._joined(latex.text, lambda cited: f"~\\cite{{{cited.key}}}")
        return (latex.comments(self.remarks) + "\n\n".join(body) + "\n").encode()

    def bibtex(self) -> bytes:
        return "\n".join(each.bibtex() for each in self.references).encode()

    def _numbered(self) -> list[str]:
        cited = self.references
        body = self._joined(str, lambda each: f" [{cited.index(each) + 1}]")
        return [*body, *(f"[{at}] {each.plain()}" for at, each in enumerate(cited, 1))]

    def _joined(self, words: Callable[[str], str], cite: Callable[[Reference], str]) -> list[str]:
        return [
            "".join(words(p) if isinstance(p, str) else cite(p) for p in paragraph).strip()
            for paragraph in self.paragraphs
        ]


def methods(run: Run) -> Methods:
    """A sentence is there only if the run holds the results that it speaks of."""
    judging = (_answers, _opinion, _conflicts)
    topics = ((_setting, _probes), judging, (_directions, _steering), (_audits,))
    paragraphs = ([piece for part in parts for piece in part(run)] for parts in topics)
    return Methods(list(filter(None, paragraphs)))


def _distinct(items: Iterable[object]) -> str:
    return listed(list(dict.fromkeys(map(str, items))))


def _values(rows: Iterable[Row], column: str) -> str:
    return _distinct(f"{value:g}" for value in sorted({row[column] for row in rows} - {None}))


def _layers(rows: Iterable[Row]) -> str:
    layers = sorted({row["layer"] for row in rows} - {None})
    if len(layers) > 2 and layers[-1] - layers[0] == len(layers) - 1:
        return f"layers {layers[0]} to {layers[-1]}"
    return f"layer{'s' * (len(layers) > 1)} {_distinct(layers)}"


def _by_first_format(run: Run, kind: str) -> bool:
    stages = run.records("stages", ["stage"], format_version=1)
    return any(row["stage"].partition(":")[0] == kind for row in stages)


def _setting(run: Run) -> Iterator[Piece]:
    info, stages = run.info, run.records("stages", ["stage"])
    version = info.libraries.get("probescope")
    yield f"We used probescope{f' {version}' if version else ''}"
    if stages != [{"stage": "audit"}]:
        yield f" with seed {stored_study(run).seed}"
    if info.arrays:
        yield f", on stored activations of width {info.hidden_size}"
    elif info.model_name:
        revision = f"revision {info.model_revision[:12]}, " if info.model_revision else ""
        yield f", on {info.model_name} ({revision}{info.n_layers} layers, {info.dtype})"
        yield ". A layer is the output of a transformer block, counted from 0"
    yield ". "


def _probes(run: Run) -> Iterator[Piece]:
    columns = ["dataset", "probe", "layer", "settings", "status"]
    fits = sorted(
        measured(run.records("fitted_probes", columns)), key=lambda r: probe_order(r["probe"])
    )
    if not fits:
        return
    settings, noun = stored_study(run).veracity, queries.row_noun(run)
    sizes = []
    for dataset in grouped(fits, "dataset"):
        n = {row["split"]: row["n"] for row in queries.split_sizes(run, dataset)}
        parts = (f"{n.get(split, 0):,} {split}" for split in ("train", "calibration", "test"))
        sizes.append(f"{dataset} ({_distinct(parts)} {queries.row_noun(run, dataset)}s)")
    yield "Following Savcisens and Eliassi-Rad"
    yield TRILEMMA
    yield f", we split {_distinct(sizes)}, keeping related {noun}s in one split"
    yield ", by both subject and object. " if settings.split == "entity" else ". "
    nouns = {queries.row_noun(run, dataset) for dataset in grouped(fits, "dataset")}
    if not run.info.arrays and "statement" in nouns:
        how = "in a user turn of the chat format" if settings.format == "chat" else "as plain text"
        yield f"The model read each statement {how}. "
    if not run.info.arrays and "transcript" in nouns:
        yield "Transcripts went through the model's chat template. "
    asked = [row for row in fits if row["probe"].startswith("zero_shot")]
    if probes := [row for row in fits if not is_baseline(row)]:
        yield f"At {_layers(probes)} we fitted "
        names = list(grouped(probes, "probe"))
        for at, name in enumerate(names):
            yield "" if not at else "; " if at < len(names) - 1 else ";" * (at > 1) + " and "
            yield _PROBES.get(name) or PROBE_NAMES.get(name, name)
            if name in ("sawmil", "svm"):
                own = [json.loads(r["settings"] or "{}") for r in probes if r["probe"] == name]
                searched = settings.C == "search"
                yield (
                    " (C chosen on validation rows)"
                    if searched
                    else f" (C = {own[0].get('C', settings.C):g})"
                )
            yield OF_PROBES.get(name, "")
        yield ". "
        if settings.ignore:
            yield (
                f"Before each fit, the variation of {_distinct(settings.ignore)} within each label "
                "was erased from the activations with LEACE. "
            )
        if len({row["layer"] for row in probes}) > 1:
            yield (
                "Each probe's layer was chosen by the Matthews correlation coefficient (MCC) on "
                "held-out parts of the training split. "
            )
        yield "Split conformal prediction, with the margin score"
        yield CONFORMAL
        yield (
            f" and an error rate of {settings.alpha:g}, gave sets of labels, and a probe abstained "
            "unless its set held one. "
        )
    baselines = [
        _PROBES.get(r["probe"], r["probe"]) for r in fits if is_baseline(r) and r not in asked
    ]
    if baselines := baselines + ["zero-shot prompting"] * bool(asked):
        yield f"As baselines we used {_distinct(baselines)}. "
    estimates = run.records("probe_metrics", ["dataset", "target"], metric="mcc", status="ok")
    if any(row["dataset"] != row["target"] for row in estimates):
        yield (
            f"Probes were also tested, unchanged, on the other datasets' test {noun}s, less those "
            "whose text or subject they had seen. "
        )
    if estimates:
        resamples = (
            f"{stored_study(run).replicates:,} bootstrap resamples of groups of test {noun}s"
        )
        yield (
            f"The 95% intervals are percentiles of {resamples}. "
            if _by_first_format(run, "veracity")
            else f"The 95% intervals rest on {resamples}: widened percentiles for MCC, and "
            "Newcombe's and Wilson's intervals, scaled to the resamples' variance, for AUCs and "
            "rates. "
        )


def _answers(run: Run) -> Iterator[Piece]:
    if not (counts := run.records("quadrant_sweep", main=True)):
        return
    study, domains, told = stored_study(run), queries.answer_sizes(run), []
    # A file with a column of domains gives them its own names, so some may be in neither list.
    asked, given = ({each.set_name for each in own} for own in (study.questions, study.answers))
    for row in domains:
        facts = [f"{counted(row['answers'], 'answer')} to {counted(row['questions'], 'question')}"]
        if row["forced"]:
            facts.append("by forced choice")
        elif row["domain"] in asked or (asked and not given):
            facts.append("sampled at temperature 1")
        elif row["domain"] in given or (given and not asked):
            facts.append("from a log" + " that also gave their judgements" * row["logged"])
        told.append(f"{row['domain']} ({', '.join(facts)})")
    yield "To separate objective correctness (OC) from the model's self-judgement (SJ)"
    yield SELF_JUDGEMENT
    yield f", we used {_distinct(told)}. " if told else ", we used judged answers. "
    steps = {row["step"] for row in run.records("funnel", ["step"])}
    if "Put to the pilot model" in steps:
        yield "A pilot model first screened questions. "
    for fill, own in grouped(run.records("domains", ["domain", "fill"]), "fill").items():
        if fill:
            yield (
                f"Questions of {_distinct(row['domain'] for row in own)} were asked in blocks, "
                f"until each cell of OC and SJ held {fill:,} answers or the questions ran out. "
            )
    if "Give a correct and a wrong one" in steps or "Give a pair or an only answer" in steps:
        yield "A question with both right and wrong answers gave one of each. "
    if run.info.model and not run.info.arrays and not all(row["logged"] for row in domains):
        yield f"The model was asked “{study.self_judgement.judge_prompt}” "
    for rule, (first, *_) in grouped(counts, "rule").items():
        at = first["threshold"]
        yield (
            f"Under the absolute rule, SJ is positive when the probability of Yes against No is at "
            f"least {at:g}, and negative when it is at most {1 - at:g}. "
            if rule == "absolute"
            else f"Under the relative rule, which is probescope's addition, the {100 * at:g}% of "
            "a domain's answers with the highest probability of Yes are positive, and as many "
            "with the lowest are negative. "
        )


def _opinion(run: Run) -> Iterator[Piece]:
    if not (tested := [each for each in standings(run).values() if each.agreement.estimable]):
        return
    needed = ["the log-odds with X and Y for Yes and No predicted SJ"]
    if any(each.orders for each in tested):
        needed.append("the two orders of X and Y agreed")
    if any(each.direction for each in tested):
        needed.append("the direction for SJ predicted the X/Y judgement on held-out conflicts")
    yield (
        f"We call SJ the model's opinion only where {listed(needed)} (an AUC whose 95% interval is "
        "above 0.5), and where length did not explain it. Length explained it if its own AUC was "
        f"clear of chance, and either was at least {MOSTLY:g} from it or accounted for the X/Y "
        "prediction. "
    )


def _conflicts(run: Run) -> Iterator[Piece]:
    columns = ["source", "target", "rule", "control", "layer", "in_window", "refitted"]
    rows = run.records("conflict_estimates", columns, status="ok")
    if not (main := [row for row in rows if row["control"] == "none"]):
        return
    earlier, ways = _by_first_format(run, "conflicts"), []
    if any(row["source"] == row["target"] for row in main):
        ways.append(
            "within a domain, over five folds of questions"
            + (not earlier) * " and averaged over 20 deals into folds"
        )
    if any(row["source"] != row["target"] for row in main):
        ways.append("across domains")
    rules = grouped(main, "rule")
    yield (
        "Directions for SJ (W_meta) and OC (W_truth) are factorial contrasts of the mean "
        "activations of the four cells. We scored them by their AUC on the answers where OC and SJ "
        f"conflict, {', and '.join(ways)}. "
    )
    if len(rules) == 1:
        yield f"Only the {next(iter(rules))} rule gave estimates. "
    if window := [row for row in main if row["in_window"] and row["layer"] is not None]:
        yield f"Summaries are over {_layers(window)}, from 40% to 80% of the depth. "
    resamples = f"{stored_study(run).replicates:,} bootstrap resamples of questions"
    yield (
        f"Their 95% intervals are percentiles of {resamples}"
        if earlier
        else f"Their 95% intervals are Newcombe's, scaled to the variance of {resamples}"
    )
    refitted = {bool(row["refitted"]) for row in main if row["layer"] is None}
    some = "; in each resample" if refitted == {True} else "; for some summaries"
    curves = ", but not for the curves by layer" * earlier
    yield f"{some} the directions were refitted{curves}. " if True in refitted else ". "
    controls = grouped(rows, "control")
    if done := [said for name, said in _CONTROLS.items() if name in controls]:
        yield f"As controls we used {_distinct(done)}. "


def _directions(run: Run) -> Iterator[Piece]:
    if queries.compared_directions(run):
        yield "Directions were compared by their cosines"
        if queries.has_rows(run, "score_correlations"):
            yield " and by the correlations of their scores on held-out rows"
        yield ", against random directions with the data's covariance. "


def _steering(run: Run) -> Iterator[Piece]:
    def along(rows: list[Row], nulls: str) -> str:
        ranked = [{"n": len(row[nulls])} for row in rows if row[nulls]]
        among = f", and ranked it among {_values(ranked, 'n')} random directions" if ranked else ""
        return among + ", with no correction for multiple tests" * bool(ranked) + ". "

    def added(rows: list[Row]) -> str:
        names = _distinct(direction_name(row["direction"]) for row in rows)
        return f"we added and subtracted {names}, at {_values(rows, 'dose')} standard deviations"

    if rows := measured(run.records("steering_estimates")):
        yield "To test whether the model uses a direction"
        yield TRILEMMA
        yield (
            f", {added(rows)}, at the last token before the object of {_values(rows, 'n')} true "
            "test statements a dataset. The effect is the change in the object's log-probability "
            "beyond that of random tokens, with errors clustered by statement. We report it at the "
            f"steered layer with the median effect{along(rows, 'null_beta3')}"
        )
    if rows := measured(run.records("judgement_steering")):
        yield (
            f"At an answer's last token, at {_layers(rows)}, {added(rows)}. We measured the change "
            f"in the log-odds of Yes against No{along(rows, 'null_effects')}"
        )


def _audits(run: Run) -> Iterator[Piece]:
    audits = stored_audits(run)
    for audit in (each for each in audits if not each.by_earlier_rule):
        rows = [m for m in audit.where(part="ladder") if m.estimate.estimable]
        if not rows:
            continue
        effects = {"oc_effect": "correctness", "sj_effect": "self-judgement"}
        added = {
            "other_label": "the other label" * any(m.statistic == "sj_effect" for m in rows),
            "surface_cues": "surface cues",
            "confidence": "the answer's log-probability",
        }
        steps = [said for step, said in added.items() if said and step in {m.against for m in rows}]
        yield (
            f"We audited “{audit_wording.title(audit)}” by regressing its normal scores on "
            f"{_distinct(effects[str(m.statistic)] for m in rows)}"
            + (f", adding {_distinct(steps)} in turn" if steps else "")
            + ", with errors clustered by question and 95% intervals. "
        )
        if audit.untested:
            untested = _distinct(_RIVALS.get(name, name) for name in audit.untested)
            yield f"In one domain or more, {untested} could not be held fixed. "
    if earlier := [each for each in audits if each.by_earlier_rule and each.domains]:
        yield (
            f"We audited {_distinct(map(audit_wording.title, earlier))} by the rule of probescope "
            "0.1.0: an effect is a mean of two AUCs with the other label held fixed, and is "
            "claimed if its 99% bootstrap interval excludes 0.5, it stands out from random "
            "directions, and it survives taking out length. "
        )
