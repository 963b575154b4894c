"""Probes and directions as readers see them named."""

PROBE_NAMES = {
    "sawmil": "sAwMIL",
    "svm": "SVM",
    "mean_difference": "Mean difference",
    "ttpd": "TTPD",
    "supervised_pca": "Supervised PCA",
    "logistic": "Logistic regression",
    "zero_shot_original": "Zero-shot",
    "zero_shot_true_false": "Zero-shot, true/false",
    "zero_shot_shuffled": "Zero-shot, shuffled",
    "char_ngrams": "Character n-grams",
    "length": "Text length",
    "shuffled_labels": "Shuffled labels",
}


def direction_name(direction: str) -> str:
    """A name that is not ours, such as that of a user's file, stays as it is."""
    probe, _, head = direction.rpartition("_")
    if probe in PROBE_NAMES and head in ("true", "false", "neither"):
        return f"{PROBE_NAMES[probe]} is-{head}"
    return PROBE_NAMES.get(direction, direction)
