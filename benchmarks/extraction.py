"""`probescope.extract` of statements and of long texts, beside the fastest plain way."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import probescope
from benchmarks import plain
from benchmarks.models import ROOT, Models
from benchmarks.results import Result, timed, timed_python
from probescope.pipelines.backends.nnsight.devices import product_rates
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.data.named_sets import fetch
from probescope.probes.arrays import Floats

_CHECKED_TOKENS = 1000
_PROCESS = """
import json, pathlib, sys, numpy
folder = pathlib.Path(sys.argv[1])
globals().update(json.loads((folder / "job.json").read_text()))
{}
numpy.save(folder / "checked.npy", numpy.concatenate([arrays[n] for n in checked], axis=1))
"""
_OURS = """
import probescope
arrays = probescope.extract(name, texts, layers, device="cpu", dtype=our_dtype)
"""
_THEIRS = """
from benchmarks import plain
ids = plain.load_tokenizer(name)(texts).input_ids
arrays = plain.extract(plain.load(name, dtype), ids, layers, size, first)
"""


def statements(models: Models, count: int) -> Iterator[Result]:
    """A sample that shared more prefixes than the whole set would flatter us, and is passed by."""

    def packing(texts: list[str]) -> float:
        ids = [tokens.statement(text).ids for text in texts]
        return sum(map(len, ids)) / len(prefix_tree(ids))

    tokens, whole = models.checkpoint.tokens, [each.text for each in models.statements()]
    most = packing(whole)
    samples = ([each.text for each in models.statements(count, seed)] for seed in range(20))
    texts = next((sample for sample in samples if packing(sample) <= most), whole)
    work = (
        f"{len(texts):,} statements, all layers ({packing(texts):.2f} tokens for each distinct "
        f"prefix; the whole set has {most:.2f})"
    )
    sides = _Sides(models, texts, (16, 32, 64, 128))
    yield sides.call(work, 2.2, 3)
    yield sides.process(2.2, 3)


def long(models: Models, texts: list[str]) -> Iterator[Result]:
    sides = _Sides(models, texts, (1, 2, 4))
    work = f"{len(texts)} long texts of {sum(map(len, sides.ids)):,} tokens in all, all layers"
    yield (call := sides.call(work, 1))
    operations = _operations(models, sides.ids)
    rate = max(max(product_rates(rows, 2048, 5).values()) for rows in (256, 512, 1024, 2048))
    yield Result(
        f"The same, as useful arithmetic: {operations / call.seconds / 1e9:.0f} GFLOP/s",
        f"the best matrix product, {rate / 1e9:.0f} GFLOP/s",
        operations / rate,
        call.seconds,
        None,
        "",
        goal=0.85,
    )
    yield sides.process(1)


def pooled(models: Models, texts: list[str]) -> Iterator[Result]:
    layer = round(0.6 * models.checkpoint.n_layers) - 1
    sides = _Sides(models, texts, (1, 2, 4), pooled_layer=layer)
    yield sides.call(f"{len(texts)} long texts, the mean at layer {layer}", 1.7, 2.5)


def long_texts(models: Models, count: int) -> list[str]:
    """GSM8K's problems with their solutions, joined and cut to 300 to 900 tokens."""
    tokenizer = plain.load_tokenizer(models.name)
    rows = map(json.loads, fetch("gsm8k/train.jsonl").read_text(encoding="utf-8").splitlines())
    texts = []
    for length in np.random.default_rng(0).permutation(np.linspace(300, 900, count, dtype=int)):
        ids: list[int] = []
        while len(ids) < length:
            problem = "{question}\n{answer}\n\n".format_map(next(rows))
            ids += tokenizer.encode(problem, add_special_tokens=False)
        texts.append(tokenizer.decode(ids[:length]).strip())
    return texts


class _Sides:
    def __init__(
        self,
        models: Models,
        texts: list[str],
        sizes: Sequence[int],
        pooled_layer: int | None = None,
    ) -> None:
        self._models, self._texts, self._pool = models, texts, pooled_layer is not None
        self._layers = [pooled_layer] if self._pool else list(range(models.checkpoint.n_layers))
        self._tokenizer = plain.load_tokenizer(models.name)
        self.ids = self._tokenizer(texts).input_ids
        encoded = models.checkpoint.tokens.statement(texts[0])
        self._first = (encoded.bag if self._pool else encoded.own)[0]
        self._way = models.fastest(self.ids, sizes)
        step = max(sum(map(len, self.ids)) // _CHECKED_TOKENS, 1)
        self._checked = list(range(0, len(texts), step))
        part = [texts[number] for number in self._checked]
        self._reference = np.concatenate(self._theirs(part, "float32"), axis=1)

    def call(self, work: str, floor: float, goal: float | None = None) -> Result:
        """The better of two calls: else the side that goes first pays more for untouched memory."""
        models = self._models
        options = {"pool": "mean" if self._pool else None, "device": "cpu", "dtype": models.dtype}
        with models.cold():
            arrays, seconds = timed(
                lambda: probescope.extract(models.name, self._texts, self._layers, **options), 2
            )
        ours = self._part(arrays)
        del arrays
        arrays, baseline_seconds = timed(lambda: self._theirs(self._texts, self._way.dtype), 2)
        agreement = self._agreement(ours, self._part(arrays))
        return Result(work, str(self._way), baseline_seconds, seconds, floor, agreement, goal)

    def process(self, floor: float, goal: float | None = None) -> Result:
        (ours, seconds), (theirs, baseline_seconds) = map(self._fresh, (_OURS, _THEIRS))
        work, agreement = "The same, as a fresh process", self._agreement(ours, theirs)
        return Result(work, str(self._way), baseline_seconds, seconds, floor, agreement, goal)

    def _theirs(self, texts: list[str], dtype: str) -> list[Floats]:
        model, ids = self._models.plain(dtype), self._tokenizer(texts).input_ids
        return plain.extract(model, ids, self._layers, self._way.size, self._first, self._pool)

    def _fresh(self, code: str) -> tuple[Floats, float]:
        models = self._models
        job = {"name": models.name, "our_dtype": models.dtype, "texts": self._texts}
        job |= {"layers": self._layers, "first": self._first, "checked": self._checked}
        with models.empty_cache(), TemporaryDirectory(dir=models.folder) as folder:
            Path(folder, "job.json").write_text(json.dumps(job | vars(self._way)))
            _, seconds = timed_python("-c", _PROCESS.format(code), folder, tree=ROOT)
            return np.load(Path(folder, "checked.npy")), seconds

    def _part(self, arrays: list[Floats]) -> Floats:
        return np.concatenate([arrays[number] for number in self._checked], axis=1)

    def _agreement(self, ours: Floats, theirs: Floats) -> str:
        width = self._models.checkpoint.hidden_size
        vectors = (each.reshape(-1, width) for each in (ours, theirs, self._reference))
        return self._models.activations_agree(*vectors)


def _operations(models: Models, ids: list[list[int]]) -> float:
    """The blocks' products, once for each distinct prefix and for each key that it sees."""
    blocks, tree = plain.blocks(models.plain()), prefix_tree(list(map(tuple, ids)))
    weights = sum(each.numel() for each in blocks.parameters() if each.ndim == 2)
    keys = int((tree.depth + 1).sum())
    return 2 * len(tree) * weights + 4 * keys * models.checkpoint.hidden_size * len(blocks)
