"""`probescope run` in a process that something goes wrong for.

A fork server imports this once, so that each process starts with torch loaded and numba compiled.
"""

import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # threads and forks clash

import numpy as np
import transformers.models.llama.modeling_llama  # noqa: F401

from probescope import cli
from probescope.pipelines import run
from probescope.pipelines.backends import cutting
from probescope.pipelines.backends.nnsight import assembly, generation, reading, steering  # noqa: F401
from probescope.probes import SawMIL

_bags = np.random.default_rng(0).normal(size=(30, 4, 5)).astype(np.float32)
_bags[::2, -2:] += 4
SawMIL().fit(_bags, ["true", "false"] * 15)


def _never_ending_fit(*arguments, **options):
    """Interrupted while a pool waits for a thread that never returns."""
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(threading.Event().wait)
        os.kill(os.getpid(), signal.SIGINT)
        endless.result()


def run_command(
    folder, arguments, kill_at=None, stop_with=signal.SIGKILL, largest_file=None, stuck=False
):
    """`kill_at` is a number of steps, and seconds after that. `folder/work` logs each shard."""
    if stuck:
        SawMIL.fit = _never_ending_fit
    os.environ["PROBESCOPE_CACHE"] = str(folder / "cache")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cutting._SHARD_TOKENS = 600
    steps = iter(range(10**6))

    def kill(seconds):
        time.sleep(seconds)
        os.kill(os.getpid(), stop_with)

    def step():
        if kill_at and next(steps) == kill_at[0]:
            threading.Thread(target=kill, args=kill_at[1:], daemon=True).start()

    def logged(work):
        def call(*arguments):
            with (folder / "work").open("a") as log:
                print(work.__name__, file=log)
            step()
            return work(*arguments)

        return call

    def publishing(*arguments, publish=run.publish, **options):
        step()
        publish(*arguments, **options)

    reading.read, generation.sample, steering.steer = map(
        logged, (reading.read, generation.sample, steering.steer)
    )
    run.publish = publishing
    if largest_file:  # Writes then fail part-way, as on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.argv = ["probescope", "run", *map(str, arguments), "--out", str(folder)]
    with (folder / "output").open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    cli.main()
