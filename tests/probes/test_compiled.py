import subprocess
import sys

import numpy as np
import pytest

from probescope.probes.compiled import compiled

SOURCE = """
def inner(x):
    return x * FACTOR + {offset}

def outer(values):
    return inner(values[0])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "compiled"


def fresh(factor=2.0, offset=1.0, dtype=np.float64):
    """The result of newly defined functions, and whether their code came from the cache."""
    scope = {"FACTOR": factor, "__name__": __name__}
    exec(SOURCE.format(offset=offset), scope)
    scope["inner"] = compiled(scope["inner"])
    outer = compiled(scope["outer"])
    return outer(np.array([10], dtype)), bool(outer.dispatcher.stats.cache_hits)


def test_code_is_reused_only_while_its_callees_constants_and_types_are_the_same():
    assert fresh() == (21, False)
    assert fresh() == (21, True)
    assert fresh(factor=3.0) == (31, False)
    assert fresh(offset=5.0) == (25, False)
    assert fresh(dtype=np.float32) == (21, False)
    assert fresh() == (21, True)


def test_damaged_code_is_compiled_again(folder):
    fresh()
    for path in folder.iterdir():
        stored = bytearray(path.read_bytes())
        stored[len(stored) // 2] ^= 1
        path.write_bytes(stored)
    assert fresh() == (21, False)
    assert fresh() == (21, True)


def test_a_cache_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file in the folder's place stops root too")
    assert fresh() == fresh() == (21, False)


@pytest.mark.slow
def test_processes_that_fill_the_cache_at_once_leave_each_type_its_own_code():
    def start(dtype):
        code = (
            "import sys, numpy as np; from probescope.probes.scaler import _moments;"
            "assert 'numba' not in sys.modules;"
            f"mean, variance = _moments(np.array([[1], [5]], '{dtype}'), np.ones(2));"
            "print(*mean, *variance, len(_moments.dispatcher.stats.cache_hits))"
        )
        return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)

    for hits in (0, 1):
        processes = [start("float32"), start("float64")]
        assert [each.communicate()[0] for each in processes] == [f"3.0 4.0 {hits}\n"] * 2
