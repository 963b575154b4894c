"""Every token of the statements at every layer, against three baselines and the CPU's peak.

All the activations would take 12 GB a side, so each vector is compared by 16 random projections.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.models import Models, batches, block_outputs, blocks, by_length
from benchmarks.results import Result, timed, within
from probescope.pipelines.backends.nnsight.onednn import use_onednn
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.backend import TokenRequest
from probescope.probes.arrays import Floats

LMPROBE = "0.10.3"
_HERE = Path(__file__).parent


class Extraction:
    def __init__(self, models: Models, share: float) -> None:
        self._models, self._all = models, [each.text for each in models.statements()]
        self._texts = [each.text for each in models.statements(round(share * len(self._all)))]
        self._ids = self._encode(self._texts)
        self._work = f"All-token extraction, {len(self._texts):,} statements"
        shape = (models.checkpoint.hidden_size, 16)
        self._probes = np.random.default_rng(0).standard_normal(shape, np.float32)

    def sizes(self) -> str:
        """Shows whether the sample packs better than the whole set, which would flatter us."""
        lines = [
            "| | Statements | Positions | Tokens | Padded | Tokens/positions | Padded/positions |",
            "|---|---:|---:|---:|---:|---:|---:|",
        ]
        for name, ids in ("Sample", self._ids), ("Whole set", self._encode(self._all)):
            lengths, positions = list(map(len, ids)), len(prefix_tree(ids))
            tokens, padded = sum(lengths), sum(len(each) * max(each) for each in batches(lengths))
            lines.append(
                f"| {name} | {len(ids):,} | {positions:,} | {tokens:,} | {padded:,} "
                f"| {tokens / positions:.2f} | {padded / positions:.2f} |"
            )
        return "\n".join(lines)

    def padded(self) -> Result:
        sketch, seconds = self._transformers(batches(range(len(self._ids))), head=True)
        return self._result("batched, padded transformers", sketch, seconds, 3.3)

    def sorted(self) -> Result:
        sketch, seconds = self._transformers(by_length(self._ids), head=False)
        return self._result("length-sorted batches, no LM head", sketch, seconds, 2.2)

    def lmprobe(self) -> Result:
        python = _lmprobe_environment(self._models.folder / f"lmprobe-{LMPROBE}")
        job = {
            "model": self._models.name,
            "threads": torch.get_num_threads(),
            "batches": [[self._texts[n] for n in each] for each in batches(range(len(self._ids)))],
        }
        with TemporaryDirectory() as name:
            (Path(name) / "job.json").write_text(json.dumps(job))
            np.save(Path(name) / "probes.npy", self._probes)
            subprocess.run([python, "-I", _HERE / "lmprobe_side.py", name], check=True)
            with np.load(Path(name) / "done.npz") as done:
                sketch, seconds = done["sketch"], float(done["seconds"])
        return self._result(f"lmprobe {LMPROBE}", sketch, seconds, 3.3)

    def flops(self) -> list[Result]:
        """Counts the blocks' products, once for each distinct prefix and each key that it sees."""
        plain, tree = self._models.plain, prefix_tree(self._ids)
        matrices = [weights for weights in blocks(plain).parameters() if weights.ndim == 2]
        operations = 2 * len(tree) * sum(weights.numel() for weights in matrices)
        operations += 4 * (tree.depth + 1).sum() * len(self._probes) * len(blocks(plain))
        rates = _product_rates(max(matrices, key=torch.numel).detach())
        names = "torch's matrix product", "oneDNN's, with pre-packed weights"
        seconds = self._ours[1]
        work = f"The same, as useful arithmetic: {operations / seconds / 1e9:.0f} GFLOP/s"
        return [
            Result(work, f"{name}, {rate / 1e9:.0f} GFLOP/s", operations / rate, seconds, 0.85, "")
            for name, rate in zip(names, rates, strict=True)
        ]

    @cached_property
    def _ours(self) -> tuple[Floats, float]:
        with self._models.cold() as model:
            layers = range(model.n_layers)

            def extract():
                ids = (model.tokens.statement(text).ids for text in self._texts)
                return model.read(
                    [TokenRequest(each, range(len(each))) for each in ids], layers, ""
                )

            readings, seconds = timed(extract)
            sketches = [(b.tokens @ self._probes)[b.index] for b in map(readings.bags, layers)]
        return np.stack(sketches, axis=1), seconds

    def _transformers(self, order: list[Sequence[int]], *, head: bool) -> tuple[Floats, float]:
        plain, tokenizer = self._models.plain, self._models.tokenizer

        def extract(texts: list[str]) -> list[torch.Tensor]:
            inputs = tokenizer(texts, padding=True, return_tensors="pt")
            return block_outputs(plain, inputs, head=head)

        total, sketches = 0.0, {}
        for batch in order:
            outputs, seconds = timed(partial(extract, [self._texts[number] for number in batch]))
            total += seconds
            sketch = torch.stack([out @ torch.from_numpy(self._probes) for out in outputs], dim=2)
            for number, rows in zip(batch, sketch.numpy(), strict=True):
                sketches[number] = rows[: len(self._ids[number])]
        return np.concatenate([sketches[number] for number in range(len(sketches))]), total

    def _result(self, baseline: str, sketch: Floats, seconds: float, target: float) -> Result:
        ours, our_seconds = self._ours
        errors = np.linalg.norm(ours - sketch, axis=-1) / np.linalg.norm(sketch, axis=-1)
        agreement = within(1e-3, errors.max(), "all vectors")
        return Result(self._work, baseline, seconds, our_seconds, target, agreement)

    def _encode(self, texts: list[str]) -> list[tuple[int, ...]]:
        return [tuple(ids) for ids in self._models.tokenizer(texts)["input_ids"]]


@torch.inference_mode()
def _product_rates(weights: torch.Tensor) -> list[float]:
    """Operations a second: by default and through oneDNN, each at its best number of rows."""
    default = partial(torch.nn.functional.linear, weight=weights)
    packed = torch.nn.Sequential(torch.nn.Linear(*weights.shape[::-1], bias=False))
    use_onednn(packed)

    def rate(product, rows: int) -> float:
        inputs, count = torch.ones(rows, weights.shape[1]).normal_(), 8192 // rows

        def repeatedly() -> None:
            for _ in range(count):
                product(inputs)

        return 2 * count * rows * weights.numel() / timed(repeatedly, repeats=3)[1]

    return [max(rate(product, rows) for rows in (256, 512, 2048)) for product in (default, packed)]


def _lmprobe_environment(folder: Path) -> Path:
    """With our versions of torch and transformers, so that only the two tools differ."""
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pins = ["--constraint", _HERE.parent / "constraints.txt", f"lmprobe=={LMPROBE}"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *pins], check=True)
        installed.touch()
    return python
