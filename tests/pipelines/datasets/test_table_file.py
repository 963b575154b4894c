import json

import openpyxl
import pandas as pd
import pytest

from probescope.errors import ProbescopeError
from probescope.pipelines.datasets import table_file
from probescope.pipelines.datasets.table_file import cell_text, read_table, truth_value

ROWS = [
    {"statement": 'Malmö, "the city"; is près de København.', "subject": "nan"},
    {"statement": "Two\nlines.", "subject": "None"},
    {"statement": "Plain.", "subject": "NA"},
]
FRAME = pd.DataFrame(ROWS)


def read(path):
    return read_table(path, ["statement", "subject"])


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("top", ["", "sep={}\n", '"My facts, v2; draft\n\nStatement\n'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_dialects_give_the_same_rows(tmp_path, separator, top, encoding):
    body = FRAME.to_csv(sep=separator, index=False, header=["STATEMENT ", " Subject"])
    path = tmp_path / "a[1].CSV"
    path.write_text(f"{top.format(separator)}{body}{separator}\n\n", encoding, newline="\r\n")
    assert read(path).rows == ROWS


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.json", lambda p: FRAME.to_json(p, orient="records", indent=1)),
        ("b.json", lambda p: p.write_text(json.dumps({"version": 1, "data": ROWS}))),
        ("c.json", lambda p: FRAME.to_json(p, orient="records", lines=True)),
        ("a.jsonl", lambda p: FRAME.to_json(p, orient="records", lines=True)),
        ("a.parquet", FRAME.to_parquet),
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
    table = read(path)
    assert table.lines == [3, 6]
    assert table.find("label", "is true") == "is_true"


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
        ("a.csv", "", "no rows"),
        ("a.csv", "statement,subject\n", "no rows"),
        ("a.jsonl", '{"a": 1}\n\n{"a": \n', "line 3: not valid JSON"),
        ("a.jsonl", '{"a": 1}\n7\n', "line 2: not an object"),
        ("a.json", "[" * 100_000, "not valid JSON"),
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
        file.truncate(table_file.MAX_MEGABYTES * 1_000_000 + 1)
    with pytest.raises(ProbescopeError, match="over 200 MB"):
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
