import json

import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from probescope.errors import ProbescopeError
from probescope.pipelines.data import table
from probescope.pipelines.data.cells import cell_text, structured, truth_value
from probescope.pipelines.data.table_files import read_table

ROWS = [
    {"statement": 'Malmö, "the city"; is près de København.', "subject": "nan"},
    {"statement": "Two\nlines.", "subject": "None"},
    {"statement": "Plain.", "subject": "NA"},
]
FRAME = pd.DataFrame(ROWS)


def read(path, encoding=None):
    return read_table(path, ["statement", "subject"], encoding)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("top", ["", "sep={}\n", '"My facts, v2; draft\n\nStatement\n'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_dialects_give_the_same_rows(tmp_path, separator, top, encoding):
    body = FRAME.to_csv(sep=separator, index=False, header=["STATEMENT ", " Subject"])
    path = tmp_path / "a[1].CSV"
    path.write_text(f"{top.format(separator)}{body}{separator}\n\n", encoding, newline="\r\n")
    assert read(path).rows == ROWS


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", "Malmö"), ("cp1250", "Łódź"), ("mac-roman", "Besançon"), ("cp932", "東京")],
)
def test_a_code_page_is_named_and_never_guessed(tmp_path, encoding, text):
    path = tmp_path / "a.csv"
    path.write_text(f"statement\nPlain\n{text}\n", encoding)
    with pytest.raises(ProbescopeError, match=f"line 3: not UTF-8.*--encoding.*{encoding}"):
        read(path)
    assert read(path, encoding).rows[1] == {"statement": text}
    with pytest.raises(ProbescopeError, match="no text encoding"):
        read(path, "zip")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.json", lambda p: FRAME.to_json(p, orient="records", indent=1)),
        ("b.json", lambda p: p.write_text(json.dumps({"version": 1, "data": ROWS}))),
        ("c.json", lambda p: FRAME.to_json(p, orient="records", lines=True)),
        ("a.jsonl", lambda p: FRAME.to_json(p, orient="records", lines=True)),
        ("d.json", FRAME.to_json),
        ("e.json", lambda p: p.write_text(json.dumps(FRAME.to_dict("list")))),
        ("f.json", lambda p: p.write_text(json.dumps({"train": ROWS[:1], "test": ROWS[1:]}))),
        ("a.parquet", FRAME.to_parquet),
        ("b.parquet", FRAME.astype("category").to_parquet),
        ("a.xlsx", lambda p: FRAME.to_excel(p, startrow=2, startcol=1)),
        ("indexed.csv", FRAME.to_csv),
    ],
)
def test_formats_give_the_same_rows(tmp_path, name, write):
    write(tmp_path / name)
    assert read(tmp_path / name).rows == ROWS


def test_lines_count_titles_empty_rows_and_line_breaks(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('Title\nstatement,Is-True\n"a\nb",1\n\nc,0\n')
    assert read(path).lines == [3, 6]
    assert read(path).find("isTrue") == "is_true"


def test_a_single_column_keeps_its_commas(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("statement\nOne, two.\n")
    assert read(path).rows == [{"statement": "One, two."}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "statement,subject\na,b\nc,d,e\n", "line 3: expected 2 cells, found 3"),
        ("a.csv", "statement,subject\na\n", "line 2: expected 2 cells, found 1"),
        ("a.csv", 'statement,subject\na,b\n"c,d\ne,f\n', "line 3: an unbalanced quote"),
        ("a.csv", "statement,Statement,subject\na,b,c\n", "two columns named"),
        ("a.csv", "statement,subject\na,1\nTotal,1\n", "line 3: this row holds totals"),
        ("a.csv", "", "no rows"),
        ("a.csv", "statement,subject\n", "no rows"),
        ("a.jsonl", '{"a": 1}\n\n{"a": \n', "line 3: not valid JSON"),
        ("a.jsonl", '{"a": 1}\n7\n', "line 2: not an object"),
        ("a.json", "[" * 100_000, "nested over 20 deep"),
        ("a.jsonl", '{"a": 1}\n{"a": ' + "[" * 500 + "]" * 500 + "}", "line 2: .*nested over"),
        ("a.xlsx", "text", "not a valid xlsx"),
        ("a.parquet", "text", "not a valid Parquet"),
        ("a.xls", "text", "Save it as"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ProbescopeError, match=message):
        read(tmp_path / name)


def test_missing_and_oversized_files_are_refused(tmp_path):
    path = tmp_path / "a.csv"
    with pytest.raises(ProbescopeError, match="does not exist"):
        read(path)
    with path.open("wb") as file:
        file.truncate(table.MAX_MEGABYTES * 1_000_000 + 1)
    with pytest.raises(ProbescopeError, match="over 200 MB"):
        read(path)


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet", "xlsx"])
def test_too_many_rows_are_refused(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix.startswith("json"):
        FRAME.to_json(path, orient="records", lines=suffix == "jsonl")
    else:
        getattr(FRAME, f"to_{suffix.replace('xlsx', 'excel')}")(path)
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    with pytest.raises(ProbescopeError, match="over 2 rows"):
        read(path)


def test_small_files_that_unpack_large_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_MEGABYTES", 1)
    texts = ["long " * 4000] * 100
    pyarrow.parquet.write_table(pyarrow.table({"statement": texts}), tmp_path / "a.parquet")
    pd.DataFrame({"statement": texts}, dtype="category").to_parquet(tmp_path / "b.parquet")
    pd.DataFrame({"statement": texts}).to_excel(tmp_path / "a.xlsx")
    book = openpyxl.Workbook()
    book.active["A1"] = "statement"
    for row in range(2, 20):
        book.active[f"XFD{row}"] = 1
    book.save(tmp_path / "far.xlsx")
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 100_000
        with pytest.raises(ProbescopeError, match="over 1 MB"):
            read(path)


def test_the_sheet_with_the_table_is_read_unless_there_are_two(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    sheet.append(["statement", "subject"])
    sheet.append(["a"])
    book.save(path)
    assert read(path).rows == [{"statement": "a", "subject": None}]
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ProbescopeError, match="several sheets"):
        read(path)


def test_cells():
    assert {truth_value(x) for x in (1, 1.0, True, "1,0", " TRUE", "yes")} == {True}
    assert {truth_value(x) for x in (0, "0.0", False, "No")} == {False}
    assert {truth_value(x) for x in (2, 0.5, "", None, "none", float("nan"))} == {None}
    assert [cell_text(x) for x in (7.0, 7.5, None, " nan ")] == ["7", "7.5", "", "nan"]
    assert [structured(x) for x in ('["a", "b"]', "['a', \"b\"]", "['a'\n 'b']")] == [
        ["a", "b"]
    ] * 3
    assert [structured(x) for x in ("[sic] it", "{1, 2}", "[" * 9999)] == [
        "[sic] it",
        "{1, 2}",
        "[" * 9999,
    ]
