import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from probescope import ProbescopeError
from probescope.pipelines.services.live.queue import ModelQueue

PATIENCE = 60


def patient(others):
    pass


def logged(log, name, count):
    for _ in range(count):
        log.append(name)
        yield name


def in_line(pool, queue, model, steps, **kind):
    """Returns once the request has had to wait."""
    waiting = threading.Event()
    future = pool.submit(lambda: list(queue.run(model, steps, lambda _: waiting.set(), **kind)))
    assert waiting.wait(PATIENCE)
    return future


def test_a_probe_goes_before_long_requests_that_came_earlier():
    queue, log, working, go_on = ModelQueue(5, 3), [], threading.Event(), threading.Event()

    def first():
        working.set()
        assert go_on.wait(PATIENCE)
        yield from logged(log, "first", 3)

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(lambda: list(queue.run("m", first(), patient, long=True)))]
        assert working.wait(PATIENCE)
        futures.append(in_line(pool, queue, "m", logged(log, "second", 3), long=True))
        futures.append(in_line(pool, queue, "m", logged(log, "probe", 1)))
        go_on.set()
    assert log[:3] == ["first", "probe", "second"]
    assert [f.result() for f in futures] == [["first"] * 3, ["second"] * 3, ["probe"]]


def test_a_full_queue_refuses_until_someone_leaves():
    queue = ModelQueue(2, 1)
    steering = queue.run("m", logged([], "a", 9), patient, long=True)
    next(steering)
    with pytest.raises(ProbescopeError, match="busy"):
        next(queue.run("m", logged([], "b", 9), patient, long=True))
    with closing(queue.run("m", logged([], "c", 9), patient)) as probing:
        assert next(probing) == "c"
        with pytest.raises(ProbescopeError, match="Try again"):
            next(queue.run("m", logged([], "d", 1), patient))
        steering.close()
        assert list(queue.run("m", logged([], "e", 2), patient, long=True)) == ["e", "e"]


def test_failing_or_giving_up_while_waiting_frees_the_place():
    queue = ModelQueue(2, 2)

    def leave(others):
        raise KeyboardInterrupt(others)

    with pytest.raises(ZeroDivisionError):
        next(queue.run("m", (1 / 0 for _ in "a"), patient))
    with closing(queue.run("m", logged([], "a", 9), patient)) as holding:
        next(holding)
        with pytest.raises(KeyboardInterrupt, match="1"):
            next(queue.run("other", logged([], "b", 1), leave))
        assert list(queue.run("m", logged([], "c", 1), patient)) == ["c"]


def test_another_model_waits_for_the_first_and_is_not_overtaken():
    queue, log = ModelQueue(5, 5), []
    first = queue.run("a", logged(log, "a", 3), patient, long=True)
    next(first)
    with ThreadPoolExecutor(2) as pool:
        in_line(pool, queue, "b", logged(log, "b", 2))
        in_line(pool, queue, "a", logged(log, "later a", 1))
        list(first)
    assert log == ["a", "a", "a", "b", "b", "later a"]
