from veracity_runs import PlantedBackend, make_context, make_statements, run_stages

from probescope.pipelines.analyses import directions

DATA = make_statements("places", 80)


def test_a_dose_follows_the_calibration_rows_and_not_the_test_rows(tmp_path):
    def fitted(name, enlarged=()):
        model = PlantedBackend([DATA], enlarged)
        context = make_context(
            tmp_path / f"{name}.duckdb", model, [DATA], probes=["mean_difference"], layers=[1]
        )
        run = run_stages(context)
        (stage,) = directions.stages(context)
        return run, stage.compute()["dose_scales"]["sigma"].item()

    run, sigma = fitted("plain")
    assert fitted("test", run.table("statements", split="test").text)[1] == sigma
    assert fitted("calibration", run.table("statements", split="calibration").text)[1] > 50 * sigma
