import pytest

from probescope.pipelines.core import progress


def forecasts(monkeypatch, reports):
    """The seconds left after each report of a time and the work done, out of 1,000."""
    pace, found = progress.Pace(), []
    for now, done in reports:
        monkeypatch.setattr(progress.time, "monotonic", lambda now=now: now)
        found.append(pace.seconds_left(done, 1000))
    return found


def test_work_that_was_cached_does_not_flatter_the_time_left(monkeypatch):
    cached = [(done / 1000, done) for done in range(0, 501, 100)]
    found = forecasts(monkeypatch, [*cached, (240.5, 600), (480.5, 700), (720.5, 800)])
    assert found[-3:] == pytest.approx([960, 720, 480])


def test_a_new_task_has_its_own_rate(monkeypatch):
    found = forecasts(monkeypatch, [(0, 0), (100, 500), (200, 1000), (300, 0), (301, 100)])
    assert found == [None, 100, 0, None, 9]
