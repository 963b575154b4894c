"""What a run stores so that typed text can be set beside its own rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS, Sample
from probescope.pipelines.analyses.veracity.corpus import Rows
from probescope.probes.arrays import Floats, Ints
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.familiarity import Familiarity
from probescope.probes.transfer import FOLDS, Centred, training_weights


def familiarity_row(dataset: str, training: Rows, calibration: Rows) -> pd.DataFrame:
    fitted = Familiarity.fit(training.bags, calibration.bags)
    return pd.DataFrame([{"dataset": dataset, **vars(fitted)}])


def axis_layers(layers: Sequence[int], n_layers: int) -> set[int]:
    """Those nearest the window's ends and middle. All layers would double the size of a run."""
    depths = (0.4, 0.6, 0.8)
    return {min(layers, key=lambda n: abs(n - depth * (n_layers - 1))) for depth in depths}


def answer_axes(sample: Sample, activations: Floats) -> Iterator[dict[str, object]]:
    """W_meta and W_truth with their centres: from all the rows, and without each fold."""
    rows = Centred.of(activations)
    weights = np.vstack([np.ones(len(activations)), training_weights(_folds(sample))])
    centres = rows.mean + weights @ rows.deviations / weights.sum(axis=1, keepdims=True)
    vectors = mean_contrasts(COMPONENTS, sample.quadrants, weights) @ rows.deviations
    for direction, by_fold in zip(COMPONENTS, vectors, strict=True):
        for fold, vector, centre in zip((None, *range(FOLDS)), by_fold, centres, strict=True):
            # Without a fold that holds a whole cell there is no direction, and no stored score.
            if np.isfinite(vector).all():
                yield {
                    "source": sample.domain,
                    "rule": sample.rule,
                    "fold": fold,
                    "direction": direction,
                    "vector": vector,
                    "intercept": -float(centre @ vector),
                }


def question_folds(sample: Sample) -> pd.DataFrame:
    rows = {"question_id": sample.answers.question_id[sample.rows], "fold": _folds(sample)}
    return pd.DataFrame(rows).drop_duplicates().assign(source=sample.domain, rule=sample.rule)


def _folds(sample: Sample) -> Ints:
    return sample.answer_folds[sample.rows]
