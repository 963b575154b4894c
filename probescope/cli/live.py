"""`probescope probe` and `probescope steer`: commands that put a stored run's model to work."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from probescope.cli.options import Rule, RunPath, Source, TrustedModel
from probescope.cli.terminal import AsJson, print_json, progress_bar
from probescope.wording import printable

if TYPE_CHECKING:
    from probescope.pipelines.analyses.steering.effects import SteeringEffect
    from probescope.pipelines.services.live.probe import StatementVerdict

Dataset = Annotated[str | None, typer.Option(help="Default: the run's first set of statements.")]
Layer = Annotated[int | None, typer.Option(help="Default: the layer chosen on training rows.")]


def probe(
    run_path: RunPath,
    text: Annotated[
        str,
        typer.Argument(
            help="One statement, or for a run of transcripts 'User: ' and 'Assistant: ' lines."
        ),
    ],
    probe: Annotated[
        str, typer.Option(help="Any probe of the run that reads activations.")
    ] = "sawmil",
    dataset: Dataset = None,
    layer: Layer = None,
    alpha: Annotated[float | None, typer.Option(help="Default: the study's.")] = None,
    trusted_model: TrustedModel = None,
    as_json: AsJson = False,
) -> None:
    """Probe one statement: true, false or neither."""
    from probescope.db.results import only_run
    from probescope.pipelines.core.study import transcript_facts
    from probescope.pipelines.services.live.probe import probe_statement
    from probescope.pipelines.services.run_model import live_model

    run = only_run(run_path)
    model = live_model(run, trusted_model=trusted_model)
    verdict = probe_statement(run, model, text, dataset, probe, layer, alpha)
    if as_json:
        print_json(asdict(verdict) | {"unfamiliar": verdict.unfamiliar})
    else:
        _print_verdict(verdict, transcript_facts(run, verdict.dataset)[1])


def steer(
    run_path: RunPath,
    statements: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STATEMENT]...",
            help="Such as 'Riga is a city in [Latvia].' Default: held-out statements.",
        ),
    ] = None,
    direction: Annotated[
        str, typer.Option(help="Such as mean_difference or W_meta.")
    ] = "sawmil_true",
    layer: Layer = None,
    dose: Annotated[float, typer.Option(help="In standard deviations along the direction.")] = 3.0,
    count: Annotated[int, typer.Option(help="How many held-out statements.")] = 24,
    dataset: Dataset = None,
    source: Source = None,
    rule: Rule = None,
    trusted_model: TrustedModel = None,
    as_json: AsJson = False,
) -> None:
    """Steer the model along a direction, and compare the effect with random directions."""
    from probescope.db.results import only_run
    from probescope.pipelines.analyses.steering.effects import find_direction
    from probescope.pipelines.core.progress import Progress
    from probescope.pipelines.services.live.steering import steer_live
    from probescope.pipelines.services.run_model import live_model

    run = only_run(run_path)
    dataset, along = find_direction(run, dataset, direction, source, rule, layer)
    with progress_bar() as listen:
        effect = steer_live(
            run,
            live_model(run, Progress(listen), trusted_model),
            dataset=dataset,
            **asdict(along),
            dose=dose,
            statements=statements or count,
        )
    if as_json:
        print_json(asdict(effect) | {"specific": effect.specific})
    else:
        _print_effect(effect)


def _print_verdict(verdict: "StatementVerdict", names: dict[str, str]) -> None:
    call = printable(names.get(verdict.outcome, verdict.outcome))
    fitted_on = printable(verdict.dataset)
    print(f"{verdict.probe}, fitted on {fitted_on}, layer {verdict.layer}: {call}\n")
    print(f"{'':10}{'probability':>12}{'conformal p':>13}")
    for label, probability in verdict.probabilities.items():
        print(f"{label:10}{probability:12.3f}{verdict.p_values[label]:13.3f}")
    print(f"\nConformal set at alpha {verdict.alpha:g}: {{{', '.join(verdict.conformal_set)}}}")
    print("Its coverage holds for statements like the calibration rows, not for any typed text.")
    if verdict.unfamiliar:
        print(f"Warning: this text is unlike those rows (p = {verdict.familiarity_p:.3f}).")
    print()
    heads = next(token.scores for token in verdict.tokens if token.scores)
    print(f"{'token':20}" + "".join(f"{'is-' + head:>12}" for head in heads))
    for token in verdict.tokens:
        scores = [
            f"{score:11.2f}{'*' if head in token.confident else ' '}"
            for head, score in (token.scores or {}).items()
        ]
        print(f"{token.text!r:20}" + ("".join(scores) or "  not scored"))
    print("* past that head's conformal threshold")


def _print_effect(effect: "SteeringEffect") -> None:
    along, did = effect.along, effect.did
    origin = printable(f"{along.source}, {along.rule} rule" if along.rule else along.source)
    print(
        f"{along.direction} ({origin}), layer {along.layer}, dose {effect.dose:g} "
        f"(sigma {effect.sigma:.3g}), {did.n} statement{'s' * (did.n != 1)}\n"
    )
    print(f"{'Change in log-probability':26}{'plus':>10}{'minus':>10}")
    print(f"{'  of the object':26}{did.correct_plus:10.4f}{did.correct_minus:10.4f}")
    print(f"{'  of random tokens':26}{did.random_plus:10.4f}{did.random_minus:10.4f}\n")
    if did.standard_error is None:
        print(f"beta3 = {did.beta3:.4f}; an interval needs two or more statements that differ.")
    else:
        print(
            f"beta3 = {did.beta3:.4f}, 95% interval {did.low:.4f} to {did.high:.4f}, "
            f"p = {did.p_value:.2g}, NIE = {did.nie:.3f}"
        )
    print(f"beta0 = {did.beta0:.4f}, beta1 = {did.beta1:.4f}, beta2 = {did.beta2:.4f}")
    as_large = sum(abs(null.beta3) >= abs(did.beta3) for null in effect.nulls)
    print(
        f"{as_large} of {len(effect.nulls)} random directions did as much: "
        f"p = {effect.null_p_value:.2g}, uncorrected, "
        f"so the effect is {'specific' if effect.specific else 'not shown to be specific'}."
    )
    print(f"Locality: the other tokens' distribution moved by {effect.locality.value:.3g} nats.")
