"""How a probe's heads lie to one another, and reference data whose answer is known."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.bags import Bags
from probescope.probes.nulls import unit
from probescope.probes.scaler import Scaler
from probescope.probes.scatter import discriminant, remove_class_means


def cosine_matrix(vectors: Floats) -> Floats:
    """(vectors, hidden size) -> (vectors, vectors)."""
    units = _units(vectors)
    cosines: Floats = np.clip(units @ units.T, -1, 1)
    return cosines


def correlations(first: Floats, second: Floats) -> Floats:
    """Pearson's, of (m, rows) with (k, rows): (m, k). NaN where a score does not vary."""

    def standard(scores: Floats) -> Floats:
        varies = np.ptp(scores, axis=1, keepdims=True) > 0
        centred = scores - scores.mean(axis=1, keepdims=True, dtype=np.float64)
        return unit(np.where(varies, centred, np.nan))

    found: Floats = np.clip(standard(first) @ standard(second).T, -1, 1)
    return found


def effective_rank(vectors: Floats) -> float:
    """`exp(entropy)` of the unit vectors' singular values, scaled to sum to 1.

    Two vectors give 1 when they lie on one axis, and 2 when they are at right angles.
    """
    values = np.linalg.svd(_units(vectors), compute_uv=False)
    return float(np.exp(entr(values / values.sum()).sum()))


def plant_one_axis(
    bags: Bags,
    labels: ArrayLike,
    masks: Bools | Sequence[ArrayLike] | None,
    rng: np.random.Generator,
) -> Bags:
    """Bags of the same lengths in which true and false are opposites, and neither is unrelated.

    The noise is the real tokens, less their class's mean and dealt out afresh, so that they say
    nothing of a label: masked ones among the masked places, and the others among the others.
    The effects are real too. Masked tokens of true and false bags get their real means, the two
    ends of one axis. Those of neither bags get their real mean, slid along that axis until the
    best linear reader of truth puts it midway, so that it leans to neither end.

    For a last-token probe, pass `Bags.singletons(last_tokens)` and None; the result's `tokens`
    are then the planted rows, in order.
    """
    mask = bags.flat_mask(masks)
    token_labels = np.repeat(labels, bags.lengths)
    names, codes = np.unique(token_labels[mask], return_inverse=True)
    place = {str(name): code for code, name in enumerate(names)}
    if not {"true", "false"} <= place.keys() <= {"true", "false", "neither"}:
        raise NotEstimableError(
            "A truth axis needs masked tokens labelled true and false, and no label but neither "
            "besides; check the labels and masks."
        )
    noise = bags.tokens[bags.index[mask]]
    scaler = Scaler.fit(noise)
    noise = scaler.transform(noise)
    means = remove_class_means(noise, codes)
    if "neither" in place:
        true, false = means[place["true"]], means[place["false"]]
        reader, _ = discriminant(noise, true - false)
        separation = reader @ (true - false)
        if separation == 0:
            raise NotEstimableError("True and false tokens have one mean; use another layer.")
        lean = reader @ (means[place["neither"]] - (true + false) / 2) / separation
        means[place["neither"]] -= lean * (true - false)

    planted = rng.permutation(noise)
    del noise
    remove_class_means(planted, codes)  # or the deal's chance differences would add to the effects
    planted *= scaler.scale
    for code, centre in enumerate((means * scaler.scale + scaler.mean).astype(planted.dtype)):
        np.add(planted, centre, out=planted, where=(codes == code)[:, None])

    unmasked, dealt = _deal(bags.tokens, bags.index[~mask], token_labels[~mask], rng)
    index = np.empty(len(mask), np.intp)
    index[mask] = np.arange(len(planted))
    index[~mask] = len(planted) + dealt
    return Bags(np.concatenate([planted, unmasked]), index, bags.offsets)


def _deal(
    tokens: Floats, index: Ints, labels: Labels, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """The indexed tokens with every class moved to the common mean, and a shuffled index."""
    if not len(index):
        return tokens[index], index
    codes = np.unique(labels, return_inverse=True)[1]
    pairs, where, repeats = np.unique(
        np.column_stack([index, codes]), axis=0, return_inverse=True, return_counts=True
    )
    rows, codes = tokens[pairs[:, 0]], pairs[:, 1]
    counts = (codes == np.unique(codes)[:, None]) * repeats
    sums = counts @ rows
    shifts = sums.sum(axis=0) / len(index) - sums / counts.sum(axis=1, keepdims=True)
    rows += shifts.astype(rows.dtype)[codes]
    return rows, rng.permutation(where)


def _units(vectors: Floats) -> Floats:
    wide = np.asarray(vectors, dtype=np.float64)
    if not wide.any(axis=1).all():
        raise NotEstimableError("A zero vector has no direction; leave it out.")
    return unit(wide)
