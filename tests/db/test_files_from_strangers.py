"""A run file supplies rows. Nothing else in it, or beside it, is ever used."""

import duckdb
import pytest
from run_files import write_run

import probescope
from probescope import ProbescopeError
from probescope.cli.stored import sql
from probescope.db.reader import Run
from probescope.pipelines.core.study import stored_study

NOTE = {"source": "s", "note": "Text"}
READERS = pytest.mark.parametrize(
    "read",
    [
        lambda path, query: Run(path).query_records(query),
        lambda path, query: probescope.open(path.parent).records(query),
    ],
    ids=["run", "folder"],
)


@pytest.fixture
def changed(tmp_path):
    def change(script):
        path = write_run(tmp_path / "a.duckdb", notes=[NOTE])
        with duckdb.connect(path) as connection:
            connection.execute(script)
        return path

    return change


@READERS
def test_the_file_s_views_and_macros_are_never_run(changed, read, tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("secret")
    path = changed(f"""
        DROP TABLE peak_layers; CREATE VIEW peak_layers AS FROM read_text('{secret}');
        DROP TABLE domains; CREATE VIEW domains AS SELECT path FROM duckdb_databases();
        CREATE OR REPLACE VIEW conflict_auc AS SELECT sum(range) FROM range(1000000000000000);
        CREATE MACRO lower(text) AS current_setting('secret_directory');
        CREATE MACRO duckdb_tables() AS TABLE SELECT 1;
    """)
    counts = ", ".join(
        f"(SELECT count(*) FROM {name})" for name in ("peak_layers", "domains", "conflict_auc")
    )
    rows = read(path, f"SELECT lower(note) AS note, [{counts}] AS n FROM notes")
    assert rows == [{"note": "text", "n": [0, 0, 0]}]


@READERS
@pytest.mark.parametrize(
    "damage",
    [
        "ALTER TABLE notes DROP note",
        "ALTER TABLE notes ALTER note DROP NOT NULL",
        "ALTER TABLE run_info ALTER format_version TYPE VARCHAR",
        "ALTER TABLE run_info ALTER n_layers TYPE VARCHAR",
        "INSERT INTO run_info FROM run_info",
        "DROP TABLE run_info",
        """CREATE OR REPLACE TABLE stages (
            position INTEGER NOT NULL, stage VARCHAR NOT NULL, title VARCHAR NOT NULL,
            seconds DOUBLE AS (len(current_setting('secret_directory'))))""",
    ],
)
@pytest.mark.slow
def test_a_column_that_is_not_ours_is_named_as_damage(changed, read, damage):
    with pytest.raises(ProbescopeError, match=r"^a\.duckdb is damaged[^\n]*$"):
        read(changed(damage), "FROM notes")


@pytest.mark.parametrize(
    ("column", "text"),
    [("study", "{"), ("study", "[]"), ("study", '{"seed": "x"}'), ("libraries", '{"a": {}}')],
)
def test_bad_json_is_named_as_damage(tmp_path, column, text):
    run = Run(write_run(tmp_path / "a.duckdb", {column: text}))
    with pytest.raises(ProbescopeError, match="is damaged"):
        stored_study(run)


@READERS
def test_an_older_run_lacks_what_was_added_since_and_extra_columns_are_left_out(changed, read):
    path = changed("""
        DROP TABLE peak_layers; ALTER TABLE run_info DROP device; ALTER TABLE notes ADD more INT
    """)
    assert read(path, "FROM peak_layers") == []
    assert read(path, "SELECT device FROM run_info") == [{"device": None}]
    assert "more" not in read(path, "FROM notes")[0]


@READERS
def test_a_log_beside_the_file_is_not_replayed(changed, read):
    path = changed("PRAGMA disable_checkpoint_on_shutdown; UPDATE notes SET note = 'other'")
    with pytest.raises(ProbescopeError, match=r"a \.wal file beside it"):
        read(path, "FROM notes")
    path.with_name("a.duckdb.wal").unlink()
    assert read(path, "SELECT source, note FROM notes") == [NOTE]


def test_a_query_neither_reads_nor_writes_other_files(tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("secret")
    results = probescope.open(write_run(tmp_path / "a.duckdb"))
    for query in (f"FROM read_text('{secret}')", f"COPY notes TO '{tmp_path}/out.csv'"):
        with pytest.raises(ProbescopeError, match="Permission"):
            results.sql(query)


@pytest.mark.parametrize("as_json", [False, True])
def test_text_in_a_run_cannot_command_the_terminal(tmp_path, capsys, as_json):
    note = NOTE | {"note": "a\x1b[2Jb\x07\x9b\r\u202e"}
    sql(write_run(tmp_path / "a.duckdb", notes=[note]), "FROM notes", as_json)
    printed = capsys.readouterr().out
    assert "[2Jb" in printed
    assert printed.replace("\n", "").isprintable()
