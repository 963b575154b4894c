"""Activations that hold correctness, self-judgement and length, and a probe planted on each."""

from types import SimpleNamespace

import numpy as np
from scipy.special import ndtri

from probescope.probes.audit import NULL_DRAWS, decide, null_scores
from probescope.probes.bootstrap import group_weights
from probescope.probes.quadrants import quadrant_letters

RIGHT_VERDICT = {
    "oc": "correctness",
    "sj": "self-judgement",
    "mixed": "both",
    "length": "surface cue",
    "random": "none found",
}
# The noise's variance along each axis.
NOISE = {
    "power law, 256 wide": 1 / np.arange(1, 257),
    "isotropic, 64 wide": np.ones(64),
    "isotropic, 16 wide": np.ones(16),
}


def planted_probe(kind, seed, noise="power law, 256 wide", questions=400, auc=0.8):
    """A correct and a wrong answer to each question; SJ agrees with OC on 65% of them.

    Half of all noise is shared by a question's two answers. Length follows OC for even seeds and
    SJ for odd ones. All three signals are in the activations, whichever the probe reads, and the
    random probe is a direction with the activations' own covariance.
    """
    rng = np.random.default_rng([seed, list(RIGHT_VERDICT).index(kind)])
    variances, question = NOISE[noise], np.repeat(np.arange(questions), 2)

    def clustered(*shape):
        shared = rng.normal(size=(questions, *shape))[question]
        return (shared + rng.normal(size=shared.shape)) / np.sqrt(2)

    oc = np.tile([0.5, -0.5], questions)
    sj = np.where(rng.random(len(oc)) < 0.65, oc, -oc)
    gap = np.sqrt(2) * ndtri(auc)  # between two unit normals
    # The activations hold log length, so the score is a curved function of the token count.
    log_length = gap * np.sqrt(2) * (sj if seed % 2 else oc) + clustered()
    tokens = np.ceil(np.exp(3 + 0.4 * log_length))
    rendered = tokens + rng.integers(20, 60, questions)[question]
    strength = gap * (np.sqrt(2) if kind == "mixed" else 1)
    signals = np.column_stack([strength * oc, strength * sj, (np.log(tokens) - 3) / 0.4])

    # Three axes along which the noise is uncorrelated, each scaled to a noise of 1.
    axes = np.linalg.qr(rng.normal(size=(len(variances), 3)))[0].T
    axes = np.linalg.solve(np.linalg.cholesky(axes * variances @ axes.T), axes)
    loadings = np.linalg.pinv(axes).T
    activations = clustered(len(variances)) * np.sqrt(variances) + signals @ loadings
    random = (
        rng.normal(size=len(variances)) * np.sqrt(variances)
        + signals.std(axis=0) * (rng.normal(size=3)) @ loadings
    )
    probes = dict(zip(RIGHT_VERDICT, [*axes[:2], axes[0] + axes[1], axes[2], random], strict=True))
    return SimpleNamespace(
        scores=activations @ probes[kind],
        activations=activations,
        question=question,
        quadrants=quadrant_letters(oc > 0, np.sign(sj)),
        lengths=np.column_stack([tokens, rendered]),
        rng=rng,
    )


def decision(data, replicates=1000):
    nulls = null_scores(data.activations, data.question, NULL_DRAWS, data.rng)
    weights = group_weights(data.question, replicates, data.rng)
    return decide(data.scores, nulls, data.quadrants, data.lengths, weights)
