from pathlib import Path

import pytest

from probescope import ProbescopeError
from probescope.pipelines.study import read_study

BASE = 'model = "m"\nstatements = ["cities"]\n'
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.toml"))


def study_of(folder, text, encoding="utf-8", **overrides):
    path = folder / "my study.toml"
    path.write_text(text, encoding=encoding)
    return read_study(path, overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "layer = [1]", "unknown key 'layer'. Did you mean 'layers'?"),
        (BASE + "[steering]\ndose = [1]", "steering: unknown key 'dose'. Did you mean 'doses'?"),
        (BASE + "[self_judgment]", "Did you mean 'self_judgement'?"),
        ('model = "m"\nstatements = [{data = "x", limt = 3}]', "Did you mean 'limit'?"),
        (BASE + '[steering]\ndirections = ["w_meta"]', "Did you mean 'W_meta'?"),
        (BASE + "[veracity]\nalpha = 2", "veracity.alpha: Input should be less than 1."),
        (BASE + 'name = "../up"', "name: use up to 100 letters"),
        ('statements = ["cities"]', "names no model"),
        ('model = "m"', "names no data"),
        ("model = ", "is not valid TOML"),
    ],
)
def test_a_bad_study_gets_one_line_with_the_remedy(tmp_path, text, message):
    with pytest.raises(ProbescopeError) as refusal:
        study_of(tmp_path, text)
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_flags_override_the_file_and_the_file_names_the_run(tmp_path):
    study = study_of(tmp_path, BASE + "limit = 5", "utf-8-sig", limit=9, layers=[16, 8, 8])
    assert (study.name, study.limit, study.layers) == ("my-study", 9, (8, 16))


def test_files_are_found_beside_the_study(tmp_path):
    (tmp_path / "mine.csv").touch()
    (tmp_path / "cities").mkdir()
    study = study_of(tmp_path, 'model = "m"\nstatements = ["mine.csv", "cities"]')
    assert [source.data for source in study.statements] == [str(tmp_path / "mine.csv"), "cities"]


def test_every_example_is_a_valid_study_with_a_name_of_its_own():
    names = [read_study(path, {}).name for path in EXAMPLES]
    assert len(set(names)) == len(names) > 16
