"""Taking out of some columns what the rows' words predict.

The prediction is ridge regression on TF-IDF character n-grams, cross-fitted over folds of whole
questions. Time and memory grow with the text: no matrix is made between more than a bounded
number of rows.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse
from xxhash import xxh3_64_intdigest

from probescope.probes.arrays import Floats, Ints
from probescope.probes.ranks import numbered

PENALTY = 1.0
LONGEST_GRAM = 4  # of 16 bits a character, so that a gram is one 64-bit number
FOLDS = 10
# Each fold is a model to fit, and in a large table two thirds of the rows teach the words well.
LARGE_ROWS, LARGE_FOLDS = 30_000, 3
EXACT_ROWS = 1_500

_SPACES = re.compile(r"\s\s+")
_CHUNK_CHARACTERS = 100_000
_BLOCK_ROWS = 128
_SWEEPS, _AVERAGED = 12, 4
_WEIGHTS_AT_ONCE = 60_000_000


def without_words(
    columns: Floats,
    questions: Sequence[str],
    responses: Sequence[str] | None,
    subjects: Sequence[str] | None = None,
) -> Floats:
    """Centred (rows, k) columns, less what the words predict from the other folds' rows."""
    fields = [tfidf(texts) for texts in (questions, responses) if texts is not None]
    features = sparse.block_diag([matrix for matrix, _ in fields], format="csr")
    starts = np.cumsum([0, *(matrix.shape[0] for matrix, _ in fields)])
    texts = np.column_stack([numbers for _, numbers in fields]) + starts[:-1]
    del fields
    solve = _exact if len(columns) <= EXACT_ROWS else _by_blocks
    return solve(columns, features, texts, question_folds(subjects or questions))


def question_folds(questions: Sequence[str]) -> Ints:
    """Each row's fold. Questions are dealt out by their hashes, so row order does not matter."""
    distinct, numbers = numbered(questions)
    hashes = [xxh3_64_intdigest(text.encode(errors="replace")) for text in distinct]
    places = np.argsort(np.argsort(np.array(hashes, np.uint64)))
    folds: Ints = places[numbers] % (FOLDS if len(numbers) <= LARGE_ROWS else LARGE_FOLDS)
    return folds


def tfidf(texts: Sequence[str]) -> tuple[sparse.csr_array, Ints]:
    """A unit row for each distinct text, and which of them each text has.

    These are the features of scikit-learn's `TfidfVectorizer(analyzer="char")`, in another order.
    """
    distinct, numbers = numbered(texts)
    counts = _gram_counts([_SPACES.sub(" ", text.lower()) for text in distinct])
    sizes, repeats = np.diff(counts.indptr), np.bincount(numbers).astype(np.float32)
    present = sparse.csr_array(
        (np.ones_like(counts.data), counts.indices, counts.indptr), shape=counts.shape
    )
    counts.data *= (np.log((1 + len(numbers)) / (1 + repeats @ present)) + 1)[counts.indices]
    np.square(counts.data, out=present.data)
    counts.data /= np.repeat(np.sqrt(present.sum(axis=1)), sizes)
    return counts, numbers


def _gram_counts(texts: list[str]) -> sparse.csr_array:
    alphabet = np.array(sorted(map(ord, set().union(*texts))), np.uint32)
    chunk_of_text = np.cumsum([len(text) for text in texts]) // _CHUNK_CHARACTERS
    edges = [0, *np.flatnonzero(np.diff(chunk_of_text)) + 1, len(texts)]
    chunks = [_count_chunk(texts[start:stop], alphabet) for start, stop in pairwise(edges)]
    # Gram 0 occurs nowhere. It leaves a column when every text is empty.
    vocabulary = np.unique(np.concatenate([np.zeros(1, np.uint64), *(g for g, _ in chunks)]))
    for grams, counts in chunks:
        counts.resize(counts.shape[0], len(vocabulary))
        counts.indices[:] = np.searchsorted(vocabulary, grams)[counts.indices]
    return sparse.vstack([counts for _, counts in chunks], format="csr")


def _count_chunk(texts: list[str], alphabet: Ints) -> tuple[Ints, sparse.csr_array]:
    """The distinct grams, as numbers, and their (texts, grams) counts."""
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    letters = (np.searchsorted(alphabet, points) % 0xFFFF + 1).astype(np.uint64)
    text_of = np.repeat(np.arange(len(texts), dtype=np.int32), [len(text) for text in texts])
    grams, owners, running = [letters], [text_of], letters
    for extra in range(1, LONGEST_GRAM):
        running = running[:-1] << np.uint64(16) | letters[extra:]
        inside = text_of[:-extra] == text_of[extra:]
        grams.append(running[inside])
        owners.append(text_of[extra:][inside])
    distinct, column = np.unique(np.concatenate(grams), return_inverse=True)
    entries = np.ones(len(column), np.float32), (np.concatenate(owners), column.astype(np.int32))
    return distinct, sparse.csr_array(entries, shape=(len(texts), len(distinct)))


@dataclass(frozen=True)
class _Block:
    """Some rows' features, as `members @ features`, so that a repeated text is held once."""

    members: sparse.csr_array  # (rows, distinct texts)
    features: sparse.csr_array  # (distinct texts, grams that they use)
    grams: Ints
    inverse: Floats  # (rows, rows): of the rows' inner products, plus the penalty

    @classmethod
    def of(cls, features: sparse.csr_array, texts: Ints, dtype: type) -> "_Block":
        distinct, places = np.unique(texts.ravel(), return_inverse=True)
        starts = np.arange(0, texts.size + 1, texts.shape[1])
        members = sparse.csr_array((np.ones(texts.size, np.float32), places, starts))
        own = features[distinct]
        grams, column, uses = np.unique(own.indices, return_inverse=True, return_counts=True)
        shape = len(distinct), len(grams)
        own = sparse.csr_array((own.data, column.astype(np.int32), own.indptr), shape=shape)
        # A dense product is far quicker for the few grams that many texts share.
        common = uses > len(distinct) / 30
        dense, rare = own[:, common].toarray(), own[:, ~common]
        products = members @ (members @ (dense @ dense.T + rare @ rare.T)).T
        inverse = np.linalg.inv(products + PENALTY * np.eye(len(texts)))
        return cls(members, own, grams, inverse.astype(dtype))


def _exact(columns: Floats, features: sparse.csr_array, texts: Ints, folds: Ints) -> Floats:
    """Every fold's held-out residuals follow from the one fit to all rows."""
    inverse = _Block.of(features, texts, np.float64).inverse
    residuals = inverse @ columns
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        residuals[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], residuals[rows])
    return residuals


def _by_blocks(columns: Floats, features: sparse.csr_array, texts: Ints, folds: Ints) -> Floats:
    """Block coordinate descent on the dual, for all folds' models at once.

    Blocks have bounded size, so a sweep cuts the error by a factor that does not depend on how
    many there are; conjugate gradients would need more steps for more rows. The number of sweeps
    is fixed, so that every column goes through one linear map, whatever stands beside it. The
    predictions are held out at every stage, and the last few sweeps' are averaged.
    """
    count, blocks = folds.max() + 1, []
    for fold in range(count):
        rows = np.flatnonzero(folds == fold)
        rows = rows[np.argsort(texts[rows, 0], kind="stable")]
        for start in range(0, len(rows), _BLOCK_ROWS):
            part = rows[start : start + _BLOCK_ROWS]
            blocks.append((fold, part, _Block.of(features, texts[part], np.float32)))
    residuals = columns.copy()
    width = max(1, _WEIGHTS_AT_ONCE // (count * max(features.shape[1], len(columns))))
    for start in range(0, columns.shape[1], width):
        some = slice(start, start + width)
        wanted = columns[:, some].astype(np.float32)
        weights = np.zeros((features.shape[1], count * wanted.shape[1]), np.float32)
        duals = np.zeros((len(wanted), weights.shape[1]), np.float32)
        model_of = np.repeat(np.arange(count), wanted.shape[1])
        rng = np.random.default_rng(0)
        for sweep in range(_SWEEPS):
            for number in rng.permutation(len(blocks)):
                fold, rows, block = blocks[number]
                used = weights[block.grams]
                predicted = block.members @ (block.features @ used)
                if sweep >= _SWEEPS - _AVERAGED:
                    residuals[rows, some] -= predicted[:, model_of == fold] / _AVERAGED
                gap = np.tile(wanted[rows], count) - predicted - PENALTY * duals[rows]
                step = block.inverse @ gap
                step[:, model_of == fold] = 0
                duals[rows] += step
                used += block.features.T @ (block.members.T @ step)
                weights[block.grams] = used
    return residuals
