"""The terms that a newcomer meets, in a line each."""

_RULES = {
    "Absolute rule": "Takes the model at its word, and keeps only a confident Yes or No.",
    "Relative rule": "Ranks answers by the model's probability of Yes, and sets the more endorsed "
    "against the less endorsed. It serves where the model seldom says one of Yes and No.",
}
SELF_JUDGEMENT = {
    "OC": "Objective correctness: the grade of an answer against its reference.",
    "SJ": "Self-judgement: whether the model, asked afterwards, says that its answer is correct.",
    "p_judge": "The model's probability of Yes, against No, when it is asked so.",
    "A, D": "Agreements: correct and endorsed (A), or incorrect and not endorsed (D).",
    "B, C": "Conflicts: correct but not endorsed (B), or incorrect but endorsed (C).",
    **_RULES,
}
COMPONENTS = {
    "Direction": "A vector in the model's activations. An answer's score is how far along it lies.",
    "W_meta": "The judgement direction: endorsed answers minus the others, with correctness "
    "balanced.",
    "W_truth": "The correctness direction: correct answers minus incorrect ones, with SJ balanced.",
}
DIRECTIONS = {
    **COMPONENTS,
    "W_mix": "An ordinary truth direction: A minus D, where correctness and SJ agree.",
    "W_oc": "Correct answers minus incorrect ones, with no regard to SJ.",
}
CONFLICTS = {
    **SELF_JUDGEMENT,
    **DIRECTIONS,
    "AUC": "How often a positive row scores above a negative one: 1 is always, and 0.5 is chance.",
    "ΔCB": "W_meta's AUC for SJ minus W_truth's AUC for OC. Above 0, SJ is the easier to read.",
    "Window": "The layers from 40% to 80% of the model's depth, over which results are averaged.",
    "Held out": "Fitted and scored in one domain, on different questions.",
    "Transfer": "Fitted in one domain, and scored in another.",
}
PROBES = {
    "Probe": "A classifier, most often linear, on the model's activations at one layer.",
    "Neither": "A statement that the model cannot know, such as one about an invented city.",
    "sAwMIL": "A three-class probe that sees every token, and learns which of them matter.",
    "SVM, logistic regression": "Three-class probes on the last token that is read.",
    "Mean difference, TTPD, supervised PCA": "Probes on the last token that know no neither.",
    "Mean logistic, attention": "Probes on the mean of all tokens: plain, or with learned weights.",
    "CCS": "A probe fitted on pairs of opposite statements. Labels set only its sign.",
    "Zero-shot": "No probe: the model is asked outright.",
    "Character n-grams, text length": "Baselines that see the text, and no activations.",
    "Shuffled labels": "A probe trained on labels in random order. It should be at chance.",
    "MCC": "Matthews' correlation of calls with labels: 1 is perfect, and 0 is chance.",
    "Recall": "The share of false rows that are flagged, when 1% of true rows are.",
    "Brier score": "The mean squared error of the probabilities: 0 is perfect, and 0.25 a coin's.",
    "Alpha": "The share of rows on which the probe may rule out the right label.",
    "Abstain": "To make no call, since no label or several are left at this alpha.",
}
COSINES = {
    **DIRECTIONS,
    "OC, SJ": "Objective correctness, and the model's self-judgement of its own answer.",
    "is-true, is-false": "The heads of a three-class probe: each tells one label from the rest.",
    "Cosine": "Of the angle between two directions. It counts dimensions that hardly vary, too.",
    "Correlation": "Of two directions' scores: whether they rank the same rows alike.",
    "Held out": "Rows that neither direction was fitted on.",
    "Null band": "The range that holds 95% of what random directions give.",
}
STEERING = {
    "Object": "The last entity of a statement: Latvia, in “Riga is in Latvia.”",
    "Dose": "How far activations are moved, in standard deviations along the direction.",
    "Nat": "The unit of log-probability. A gain of 0.1 nats makes a token about 10% likelier.",
    "β3": "The effect: the correct object's gain from plus over minus, less random tokens' gain.",
    "NIE": "The normalised effect: the size of β3, in residual standard deviations.",
    "Specific": "Larger in size than 95% of the effects of random directions.",
}
DEFINED = PROBES | CONFLICTS | STEERING
OVERVIEW = {
    **{term: DEFINED[term] for term in ("Probe", "sAwMIL", "MCC", "AUC", "Direction")},
    "Self-judgement": "Whether the model, asked afterwards, says that its answer is correct.",
    **_RULES,
    "Judgement direction, W_meta": "Fitted to tell endorsed answers from the others.",
    "Correctness direction, W_truth": "Fitted to tell correct answers from incorrect ones.",
    "Ordinary truth direction, W_mix": "Fitted on the answers that the model judges rightly.",
    "Control": "The same estimate with one other explanation, such as length, taken away.",
    "Not clearly": "Under that control, the 95% interval no longer lies on that side of chance.",
    "Steering": "Adding a direction to the activations, then subtracting it, to see what moves.",
    **{term: DEFINED[term] for term in ("Dose", "Object")},
}
AUDIT = {
    "AUC": "The chance that a row of the first kind scores above one of the second. 0.5 is "
    "chance, and less is a reversed effect.",
    "Effect": "How much higher the score is for correct answers, or for those that the model "
    "endorses, shown as an AUC.",
    "Rival": "Something else that the score may be reading: the other of those two labels, a "
    "surface cue, or the model's confidence.",
    "Surface cue": "The words, length or frequency of an answer or question, or a column of yours.",
    "Confidence": "The log-probability that the model gave to its answer.",
    "Conflict": "A wrong answer that the model endorses, or a correct one that it rejects.",
    "Null direction": "A random direction that varies as the activations do.",
    **_RULES,
    **{term: DEFINED[term] for term in ("sAwMIL", "Dose")},
}
