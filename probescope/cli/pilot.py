"""`probescope run --pilot`."""

from pathlib import Path

from probescope.cli.terminal import print_json, progress_bar
from probescope.pipelines.analyses.self_judgement.pilot import forecast
from probescope.pipelines.analyses.self_judgement.samples import MIN_ROWS
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.prepare import prepare
from probescope.pipelines.study import Study


def print_forecast(study: Study, questions: int, as_json: bool, *, trust_remote_code: bool) -> None:
    with progress_bar() as listen:
        context = prepare(
            study, Path(study.name), Progress(listen), trust_remote_code=trust_remote_code
        )
        forecasts = forecast(context, questions)
    if as_json:
        print_json(forecasts)
        return
    for each in forecasts:
        cost = _cost(each.seconds, each.cache_bytes)
        print(f"{each.data}: {each.size:,} in all, forecast from {each.piloted:,}. {cost}")
        for cell in each.conflicts:
            warning = f"; under the {MIN_ROWS} that an estimate needs" * (cell.rows < MIN_ROWS)
            print(
                f"  {cell.rule} rule, {cell.quadrant}: {cell.rows:,} rows "
                f"({cell.low:,} to {cell.high:,}){warning}"
            )
    total = _cost(sum(f.seconds for f in forecasts), sum(f.cache_bytes for f in forecasts))
    print(f"The whole study: {total}")
    print("That leaves out the bootstraps, and the fitting, zero-shot and steering of statements.")


def _cost(seconds: float, cache_bytes: int) -> str:
    return f"{seconds / 60:,.1f} minutes of model work, {cache_bytes / 1e6:,.0f} MB of cache."
