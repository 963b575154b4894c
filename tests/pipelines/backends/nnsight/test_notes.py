import hashlib
import os
import time

import pytest

from probescope.files import remembered
from probescope.pipelines.backends.nnsight import notes


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_note_is_kept_for_its_key_unless_it_is_damaged(cache):
    assert remembered("layers", lambda: 12) == remembered("layers", lambda: 0) == 12
    (path,) = (cache / "measured").iterdir()
    for number, damage in enumerate([path.read_text().replace(", 12", ", 13"), "[", "7"]):
        path.write_text(damage)
        assert remembered("layers", lambda number=number: number) == number
    assert remembered("width", lambda: 64) == 64


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.write_text("a file in the folder's place")
    assert [remembered("layers", lambda n=n: n) for n in (1, 2)] == [1, 2]


@pytest.mark.skipif(os.name != "posix", reason="Windows hashes every time")
def test_a_large_file_is_hashed_once_until_one_byte_is_written(tmp_path, monkeypatch):
    path, content, read, whole = tmp_path / "weights", bytearray(2**21), [], notes._sha256
    monkeypatch.setattr(notes, "_sha256", lambda path: read.append(path) or whole(path))
    path.write_bytes(content)
    before = path.stat()

    def reads_for_two_hashes(age):
        monkeypatch.setattr(notes.time, "time", lambda: before.st_ctime + age)
        read.clear()
        assert {notes.file_hash(path) for _ in "12"} == {hashlib.sha256(content).hexdigest()}
        return len(read)

    assert (reads_for_two_hashes(age=0), reads_for_two_hashes(age=600)) == (2, 1)
    content[-1] = 1  # which no sample covers
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        time.sleep(0.01)
        path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reads_for_two_hashes(age=600) == 1
