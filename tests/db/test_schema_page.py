import re
import shlex

from documented import code_blocks, text_of

import probescope


def test_the_page_lists_every_table_and_names_only_real_columns(tiny_run):
    results = probescope.open(tiny_run)
    page = text_of("export.md", "Run files")
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", page, re.MULTILINE))
    assert sorted(rows) == results.tables
    for table, description in rows.items():
        named = set(re.findall(r"`(\w+)`", description))
        assert named <= {*results.sql(f"FROM {table} LIMIT 0").columns}, table
    (command,) = code_blocks("export.md", "sh", "Run files")
    assert "quadrant" in results.sql(shlex.split(command)[-1])
