"""Peak memory of a process that extracts, samples, judges and steers a little."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import probescope
from benchmarks import answers, steering
from benchmarks.models import ROOT, Models
from benchmarks.results import Limit, Unmeasured, timed_python

# Unlike getrusage, this leaves out the parent's peak.
_STATUS = Path("/proc/self/status")


def measure(models: Models) -> Limit | Unmeasured:
    work = f"Peak memory with {Path(models.name).name}"
    if not _STATUS.exists():
        return Unmeasured(work, "needs Linux")
    arguments = models.name, models.folder, models.dtype
    printed, _ = timed_python("-m", "benchmarks.memory", *arguments, tree=ROOT)
    peak, held = (size / 1e9 for size in json.loads(printed.splitlines()[-1]))
    return Limit(f"{work}, whose weights are held in {held:.3g} GB", peak, "GB", 1.25 * held, 8)


def held_bytes(model: Any) -> int:
    """Tied weights count once. oneDNN's packed copies are not parameters, and have no address."""
    packed = [module.packed for module in model.modules() if hasattr(module, "packed")]
    tensors = {
        id(each) if each.is_mkldnn else each.data_ptr(): each
        for each in (*model.parameters(), *packed)
    }
    return sum(each.numel() * each.element_size() for each in tensors.values())


def _work(name: str, folder: str, dtype: str) -> None:
    models = Models(name, "cities", Path(folder), dtype)
    with models.cold() as model:
        texts = [each.text for each in models.statements(64)]
        probescope.extract(name, texts, range(model.n_layers), device="cpu", dtype=dtype)
        answers.sample_and_judge(model, answers.geography(2))
        cases, layer, directions = steering.inputs(models, 2)
        steering.changes(model, cases, layer, directions[:3])
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", _STATUS.read_text())
    print(json.dumps([1024 * int(kibibytes), held_bytes(model.checkpoint.network._model)]))


if __name__ == "__main__":
    _work(*sys.argv[1:])
