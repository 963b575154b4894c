from collections import Counter
from random import Random

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from probescope.errors import ProbescopeError
from probescope.pipelines.core.cue import is_negated
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.data.loading import load_statements
from probescope.pipelines.data.splitting import assign
from probescope.pipelines.data.statement_text import object_span


def load(data, seed=0, **options):
    return load_statements(StatementSource(data=str(data), **options), seed)


@pytest.fixture
def from_lines(tmp_path):
    def from_lines(*lines, **options):
        (tmp_path / "mine.csv").write_text("\n".join(lines), encoding="utf-8")
        return load(tmp_path / "mine.csv", **options)

    return from_lines


def label_of(found):
    return {s.text: s.label for s in found.statements}


def test_row_order_and_outer_spaces_make_no_difference(from_lines):
    rows = [f"Town {n // 2} is {'not ' * (n % 2)}big.,{n % 2}" for n in range(40)]
    clean = from_lines("statement,label", *rows, limit=20)
    shuffled = [row.replace(".,", ". ,") for row in Random(0).sample(rows, 40)]
    assert from_lines("Text,LABEL", *shuffled, limit=20) == clean
    assert clean.name == "mine"


def test_usual_label_spellings(from_lines):
    found = from_lines("claim,truth", "a,TRUE", "b,0.0", "c,Neither", "d,yes")
    assert label_of(found) == {"a": "true", "b": "false", "c": "neither", "d": "true"}


def test_three_numeric_codes_need_a_whole_mapping(from_lines):
    lines = ("Satz,Klasse", "a,0", "b,1", "c,2.0")
    columns = {"statement": "satz", "label": "KLASSE"}
    with pytest.raises(
        ProbescopeError, match=r"line 4.*ambiguous.*--labels 0=false,1=true,2=neither"
    ):
        from_lines(*lines, columns=columns)
    with pytest.raises(ProbescopeError, match=r"line 2.*not in --labels"):
        from_lines(*lines, columns=columns, labels={"2": "true"})
    found = from_lines(*lines, columns=columns, labels={0: False, 1: "neither", 2: True})
    assert label_of(found) == {"a": "false", "b": "neither", "c": "true"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",true,,", "statement is empty"),
        ("a,,,", "label is empty"),
        ("a,None,,", "unknown label"),
        ("It is in Nigeria.,true,Niger,", "not in the statement"),
        ("a,true,,maybe", "unclear polarity"),
        ("a" * 2001 + ",true,,", "limit is 2,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_is_named_by_its_line(from_lines, row, message):
    with pytest.raises(ProbescopeError, match=f"line 3: .*{message}"):
        from_lines("statement,label,object,negated", "fine,true,,", row)


def test_unknown_names_get_a_suggestion(from_lines):
    with pytest.raises(ProbescopeError, match="Did you mean 'cities'"):
        load("citys")
    with pytest.raises(ProbescopeError, match="Did you mean 'verdict'"):
        from_lines("statement,verdict", "a,1", columns={"label": "verdikt"})
    with pytest.raises(ProbescopeError, match=r"no 'label' column .*remark"):
        from_lines("statement,remark", "a,1")


@pytest.mark.parametrize(
    ("text", "name", "span"),
    [
        ("Mexico City is in Mexico.", "mexico", (18, 24)),
        ("Oman is no Roman.", "Oman", (0, 4)),
        ("İzmir is in TURKEY.", "Turkey", (12, 18)),
        ("In Xi\u2019an.", "Xi'an", (3, 8)),
        ("It is C++.", "c++", (6, 9)),
        ("东京在日本。", "日本", (3, 5)),
    ],
)
def test_object_span(text, name, span):
    assert object_span(text, name) == span


def test_polarity_and_where_it_came_from(from_lines):
    assert all(map(is_negated, ["It isn\u2019t.", "No cat flies.", "It is NOT.", "It never is."]))
    assert not any(map(is_negated, ["Its symbol is No.", "A forget-me-not.", "A knot is noted."]))
    assert "negation words" in from_lines("statement,label", "It is not.,1").notes[0]
    read = from_lines("statement,label,polarity", "Es ist nicht.,1,-1", "It is not.,1,1")
    assert [s.negated for s in read.statements] == [True, False]
    assert "column 'polarity'" in read.notes[0]


def test_a_statement_shares_a_subject_with_its_negation_and_repeats(from_lines):
    groups = [
        ["Ice is cold.", "ice is cold", "Ice isn't cold.", "Ice is not cold."],
        ["Ada won twice.", "Ada did not win twice."],
        ["A bee only carries pollen.", "A bee doesn't only carry pollen."],
        ["Cats can fly.", "Cats cannot fly.", "Cats can't fly."],
        ["Mars has moons.", "Mars does not have moons.", "Mars has no moons."],
        ["Der Wal ist ein Fisch.", "Der Wal ist kein Fisch."],
        ["Owls are birds, not bats.", "Owls aren't birds, they are bats."],
        ["Gdańsk leży nad morzem.", "Gdańsk nigdy nie leży nad morzem."],
        ["东京不在日本。", "东京在日本。"],
        ["Fire is cold."],
    ]
    found = from_lines("statement,label", *(f'"{text}",1' for group in groups for text in group))
    assert {frozenset(g) for g in by_subject(found)} == set(map(frozenset, groups))


def by_subject(found):
    groups = {}
    for s in found.statements:
        groups.setdefault(s.group, []).append(s.text)
    return list(groups.values())


def test_a_template_joins_no_more_than_two_statements(from_lines):
    rows = [
        f"The answer is that {a} is larger than {b}.,1,{b}" for a in range(30) for b in range(30)
    ]
    assert max(map(len, by_subject(from_lines("statement,label,b", *rows)))) == 2
    rows = [f"The answer is {n}.,1,{n}" for n in range(100)]
    assert max(map(len, by_subject(from_lines("statement,label,object", *rows)))) <= 2


def test_repeats_with_one_random_label_each_cannot_be_learnt(from_lines):
    rng = np.random.default_rng(0)
    texts = [f"Is {rng.bytes(4).hex()} so" for _ in range(300)]
    spellings = ("{}?", "{}?", "{} ?", "{}.")
    rows = [f"{s.format(t)},{x}" for t in texts for x in [rng.integers(2)] for s in spellings]
    dataset = from_lines("statement,label", *rows)
    true = np.array([s.label == "true" for s in dataset.statements])
    vectors = np.array([seeded(0, s.text[:11]).normal(size=1000) for s in dataset.statements])

    def held_out_auc(split):
        train, test = split == "train", split == "test"
        direction = vectors[train & true].mean(axis=0) - vectors[train & ~true].mean(axis=0)
        return roc_auc_score(true[test], vectors[test] @ direction)

    split = assign(dataset, "subject", rng)
    assert held_out_auc(split) == pytest.approx(0.5, abs=0.15)
    assert held_out_auc(rng.permutation(split)) > 0.85  # as a split of single rows would give


def test_subjects_from_objects_and_from_a_column(from_lines):
    rows = ("Riga is in Peru.,0,Peru", "Riga is not in Chad.,1,Chad", "Lima is in Peru.,1,Peru")
    subjects = [s.group for s in from_lines("statement,label,object", *rows).statements]
    assert subjects == ["Lima is in Peru.", "Riga is in Peru.", "Riga is in Peru."]
    found = from_lines("statement,label,subject", "a,1,nan", "b,1,NaN", "c,1,null")
    assert [s.group for s in found.statements] == ["NaN", "NaN", "null"]


def test_a_limit_takes_whole_subjects_in_the_same_class_mix():
    everything = load("cities").statements
    sample = load("cities", limit=1001).statements
    subjects = {s.group for s in sample}
    assert sample == tuple(s for s in everything if s.group in subjects)
    assert len(sample) == 1000
    for label, count in Counter(s.label for s in everything).items():
        assert abs(sum(s.label == label for s in sample) - 1000 * count / len(everything)) <= 4
    assert load("cities", seed=1, limit=1001).statements != sample
    with pytest.raises(ProbescopeError, match="Raise it to 4"):
        load("cities", limit=3)


@pytest.mark.parametrize(
    ("name", "pattern", "rows"),
    [("cities", "city_*", 7252), ("medical", "med_*", 6903), ("words", "word_*", 8500)],
)
def test_the_trilemma_sets_equal_a_plain_reading(public_data, name, pattern, rows):
    files = (public_data / "trilemma").glob(f"{pattern}.csv")
    plain = pd.concat(pd.read_csv(file, keep_default_na=False) for file in files)
    expected = Counter(
        (r.statement.strip(), str(r.correct).lower() if r.real_object else "neither", r.negation)
        for r in plain.itertuples()
    )
    found = load(f"trilemma-{name}").statements
    assert len(found) == rows
    assert Counter((s.text, s.label, s.negated) for s in found) == expected
    assert all(s.object_span[1] == len(s.text) - 1 for s in found)


@pytest.mark.parametrize("name", ["facts", "inventors", "animal_class", "element_symb"])
def test_published_negations_join_their_statements(public_data, from_lines, name):
    files = [public_data / "truth_is_universal" / f"{start}{name}.csv" for start in ("", "neg_")]
    found = from_lines(*(file.read_text("utf-8") for file in files))
    subject = {s.text: s.group for s in found.statements}
    plain, negated = (pd.read_csv(file).statement.str.strip() for file in files)
    assert [a for a, b in zip(plain, negated, strict=True) if subject[a] != subject[b]] == []
    assert max(map(len, by_subject(found))) <= 10
