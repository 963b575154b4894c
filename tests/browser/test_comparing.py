import json
import shutil

import duckdb
from playwright.sync_api import expect


def test_runs_that_differ_in_grades_labels_settings_and_release(visit, planted, folder):
    study, libraries = planted.info.study, planted.info.libraries | {"probescope": "9.9"}
    study["veracity"]["C"] = 0.3
    draft = shutil.copy(planted.path, folder / ".draft")
    with duckdb.connect(draft) as run_file:
        run_file.execute("""
            UPDATE answers SET correct = NOT correct WHERE domain = 'maths' AND question_id = 'q1';
            UPDATE statements SET label = 'true' WHERE dataset = 'cities' AND split = 'train'
        """)
        changes = "UPDATE run_info SET study = ?, libraries = ?, arithmetic = 'coarse'"
        run_file.execute(changes, [json.dumps(study), json.dumps(libraries)])
    draft.replace(folder / "other.duckdb")

    visit.follow("compare-runs?run=full&dataset=cities&probe=mean_difference&published=true")
    visit.sees("every difference between them")
    probes, conflicts = visit.main.locator(".ps-warning", has_text="differ in").all_inner_texts()
    assert "10.0 in full against 0.3 in other" in probes and "training rows" in probes
    assert "grades of maths (2 answers" in conflicts and "training rows" not in conflicts
    assert all(word in told for word in ("9.9", "coarse") for told in (probes, conflicts))
    listed = visit.main.locator("table", has_text="What differs").locator("tbody tr")
    expect(listed).to_have_count(5)
    visit.marks("OLMo-3-7B (published)")
    key = {"source": "maths", "target": "maths", "rule": "absolute", "statistic": "truth_oc"}
    (point,) = planted.records("conflict_auc", **key, layer=1)
    visit.marks("W_truth", "Curve: other", f"Value: {point['value']:.3f}")
