import pytest
from playwright.sync_api import expect

from probescope.app.sections.section import chance, estimate
from probescope.pipelines.analyses.audit.results import stored_audits
from probescope.pipelines.analyses.audit.wording import headline
from probescope.pipelines.core.progress import StatusFile
from probescope.wording import span

pytestmark = pytest.mark.real_model

MARKUP = "![x](http://127.0.0.1:9/a.png) <b>hi</b> =1+1"


def shown(value, digits=2):
    text = f"{value:.{digits}f}"
    return (text if float(text) or abs(value) < 1e-9 else f"{value:.2g}").replace("-", "\u2212")


def with_interval(row, value="value", digits=2):
    return estimate(row, value, digits=digits).replace("\N{NO-BREAK SPACE}", " ")


def sawmil_mcc(run, target="cities"):
    key = {"dataset": "cities", "target": target, "probe": "sawmil", "polarity": "all"}
    (row,) = run.records("probe_metrics", **key, metric="mcc", chosen=True, own_pooling=True)
    return row


def test_an_empty_folder_fills_in(visit, folder, publish):
    visit.open("Overview")
    visit.sees("No results yet")
    with StatusFile(folder / "coming.duckdb") as status:
        status.begin_stage(MARKUP)
        visit.sees(f"coming is running: {MARKUP}")
        run = publish("coming")
    visit.sees(run.info.model, with_interval(sawmil_mcc(run)))
    visit.press("Stages")
    visit.sees("Steering: cities")
    expect(visit.main).not_to_contain_text("is running", timeout=60_000)
    visit.main.get_by_role("link", name="Probe quality →").first.click()
    visit.sees("Every probe at its chosen layer")


def test_a_corrupt_file_gives_one_line_beside_the_other_runs(visit, folder, run):
    (folder / "broken.duckdb").write_bytes(run.path.read_bytes()[:5000])
    visit.open("Overview")
    visit.sees("broken.duckdb is damaged", with_interval(sawmil_mcc(run)))
    expect(visit.main.locator(".ps-error")).to_have_count(1)


def test_quadrant_counts(visit, run):
    absolute = run.table("quadrant_counts", rule="absolute")
    domain = absolute[absolute.n < 10].domain.iloc[-1]

    def expect_counts(**equals):
        cells = run.table("quadrant_sweep", domain=domain, rule="relative", **equals)
        counts = [str(n) for n in cells.sort_values("quadrant").n]
        expect(visit.main.locator(".st-key-quadrants strong")).to_have_text(counts, timeout=60_000)

    visit.open("Quadrant counts")
    visit.choose("Domain", domain)
    visit.sees("absolute rule is not estimable", "Right, and more endorsed")
    expect_counts(main=True)
    visit.slide("End")
    visit.press("Where the questions went")
    visit.marks("Pass the relative rule", "0.5")
    expect_counts(threshold=0.5)


def test_conflicts_and_their_controls(visit, run):
    estimable = run.records("conflict_auc", layer=None, statistic="delta_cb", status="ok")
    key = {name: estimable[0][name] for name in ("source", "target", "rule")}
    visit.open("Conflict AUC")
    visit.choose("Directions fitted on", f"{key['source']} → {key['target']}")
    for name in ("meta_sj", "truth_oc", "delta_cb"):
        (row,) = run.records("conflict_auc", **key, layer=None, statistic=name)
        bounds = span(row["low"], row["high"], null=chance(row))
        visit.sees(f"{shown(row['value'])}95% interval {bounds}")
    (point,) = run.records("conflict_auc", **key, layer=14, statistic="meta_sj")
    visit.marks("Layer: 14", "W_meta", f"{point['value']:.3f}")

    visit.open("Robustness")
    key |= {"statistic": "delta_cb"}
    (control,) = run.records("conflict_estimates", **key, control="residualised")
    (null,) = run.records("conflict_estimates", **key, control="shuffled_labels")
    visit.sees(with_interval(control), f"null band {span(null['low'], null['high'])}")
    expect(visit.main.get_by_role("radio", name=key["rule"])).to_be_checked()
    visit.marks("residualised", shown(control["value"], 3))


def test_probe_quality_and_generalisation(visit, run):
    own, transferred = sawmil_mcc(run), sawmil_mcc(run, "words")
    visit.open("Probe quality")
    visit.sees(f"sAwMIL{own['layer']}{with_interval(own)}", f"{own['n']} test statements")
    visit.marks("sAwMIL", f"Layer: {own['layer']}", shown(own["value"], 3))
    visit.marks("Label: Neither", "Abstain")
    visit.slide("End")
    visit.sees("aims at 0.5")
    visit.open("Generalisation")
    visit.sees(with_interval(transferred), "conformal guarantee holds only")
    visit.marks("Tested on: words", shown(transferred["value"]))


def test_cosines(visit, run):
    pair = {"source_a": "cities", "direction_a": "sawmil_true"}
    pair |= {"source_b": "cities", "direction_b": "sawmil_false"}
    visit.open("Cosine directions")
    visit.slide("End")
    for vector, option in (("readout", "readout vectors"), ("steer", "steering vectors")):
        visit.choose("Measure", option)
        visit.sees(f"Cosine of {option}", "at layer 20")
        (row,) = run.records("cosines", **pair, layer=20, vector=vector)
        visit.marks("sAwMIL is-true (cities)", "sAwMIL is-false (cities)", shown(row["cosine"]))


def test_steering_results(visit, run):
    visit.open("Steering results")
    for row in run.records("steering_effects", dataset="cities", representative=True, dose=3):
        word = "specific" if row["null_p_value"] <= 0.05 else "not specific"
        visit.sees(f"{with_interval(row, 'beta3', 3)}{word} (p = {row['null_p_value']:.3f}")
    steered = run.table("steering_effects", direction="mean_difference", status="ok")
    visit.marks(f"Pooled, {steered.dataset.nunique()} configuration")


def test_the_overview_holds_the_audits_verdict(visit, run):
    visit.open("Overview")
    visit.press("Findings, one by one, with their controls")
    visit.sees("What does the audited probe read?", *headline(stored_audits(run)[0]))
    visit.press("Audit →")
    visit.link("/audit?", "audit=")
