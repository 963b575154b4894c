"""The peak memory of `probescope run --activations`, against the size of one layer. Linux only.

The activations are simulated: correlated noise, and a direction that follows the label.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import probescope

LIMIT = 3.0  # times one layer, as float32
_FACTORS, _BLOCK = 64, 1000


def write_inputs(folder: Path, rows: int, layers: int, width: int) -> None:
    rng = np.random.default_rng(0)
    truth, direction = rng.random(rows) < 0.5, rng.normal(size=width) / np.sqrt(width)
    loadings = rng.standard_normal((_FACTORS, width), np.float32) / 8
    stored = np.lib.format.open_memmap(folder / "rows.npy", "w+", "f4", (rows, layers, width))
    for start in range(0, rows, _BLOCK):
        own = truth[start : start + _BLOCK]
        block = rng.standard_normal((len(own), layers, width), np.float32)
        block += rng.standard_normal((len(own), layers, _FACTORS), np.float32) @ loadings
        stored[start : start + _BLOCK] = block + 3 * own[:, None, None] * direction
    stored.flush()
    with (folder / "rows.csv").open("w", newline="") as file:
        lines = [(f"Claim {n} holds.", str(x), f"claim {n}") for n, x in enumerate(truth)]
        csv.writer(file).writerows([("statement", "label", "subject"), *lines])


def measure(command: list[str], folder: Path) -> tuple[int, int]:
    """Peak bytes: resident, as the kernel records it, and private, sampled every 20 ms."""
    peaks = {"VmHWM": 0, "RssAnon": 0}
    with subprocess.Popen(command, cwd=folder) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if (name := line.partition(":")[0]) in peaks:
                    peaks[name] = max(peaks[name], 1024 * int(line.split()[1]))
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit("The run failed.")
    return peaks["VmHWM"], peaks["RssAnon"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.array_memory", description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--layers", type=int, default=2, help="in the file; the last is probed")
    parser.add_argument("--width", type=int, default=4096)
    options = parser.parse_args()
    layer = 4 * options.rows * options.width
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name), options.rows, options.layers, options.width)
        flags = f"run --statements rows.csv --activations rows.npy --layers {options.layers - 1}"
        started = time.monotonic()
        resident, private = measure(
            [sys.executable, "-m", "probescope", *flags.split()], Path(name)
        )
        seconds = time.monotonic() - started
        fits = probescope.open(Path(name, "results")).table("fitted_probes")
    print(fits[["probe", "status", "validation_mcc"]].to_string(index=False))
    print(f"One layer is {layer / 1e6:,.0f} MB. The run took {seconds:,.0f} s.")
    for kind, peak in (("resident", resident), ("private", private)):
        print(f"Peak {kind} memory: {peak / 1e6:,.0f} MB, {peak / layer:.2f} times one layer.")
    if resident > LIMIT * layer:
        raise SystemExit(f"That is over {LIMIT:g} times one layer.")


if __name__ == "__main__":
    main()
