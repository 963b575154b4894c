"""The terms that a newcomer meets, in a line each."""

SELF_JUDGEMENT = (
    ("OC", "Objective correctness: the grade of an answer against its reference."),
    ("SJ", "Self-judgement: whether the model, asked afterwards, says that its answer is correct."),
    ("p_judge", "The model's probability of Yes, against No, when it is asked so."),
    ("A, D", "Agreements: correct and endorsed (A), or incorrect and not endorsed (D)."),
    ("B, C", "Conflicts: correct but not endorsed (B), or incorrect but endorsed (C)."),
)
DIRECTIONS = (
    (
        "Direction",
        "A vector in the model's activations. An answer's score is how far along it lies.",
    ),
    (
        "W_meta",
        "The opinion direction: endorsed answers minus the others, with correctness balanced.",
    ),
    (
        "W_truth",
        "The correctness direction: correct answers minus incorrect ones, with SJ balanced.",
    ),
    ("W_mix", "An ordinary truth direction: A minus D, where correctness and opinion agree."),
    ("W_oc", "Correct answers minus incorrect ones, with no regard to SJ."),
)
CONFLICTS = (
    *SELF_JUDGEMENT,
    *DIRECTIONS,
    (
        "AUC",
        "How often a positive row scores above a negative one: 1 is always, and 0.5 is chance.",
    ),
    (
        "ΔCB",
        "W_meta's AUC for SJ minus W_truth's AUC for OC. Above 0, opinion is the easier to read.",
    ),
    ("Window", "The layers from 40% to 80% of the model's depth, over which results are averaged."),
    ("Held out", "Fitted and scored in one domain, on different questions."),
    ("Transfer", "Fitted in one domain, and scored in another."),
)
PROBES = (
    ("Probe", "A linear classifier on the model's activations at one layer."),
    ("Neither", "A statement that the model cannot know, such as one about an invented city."),
    ("sAwMIL", "A three-class probe that sees every token, and learns which of them matter."),
    ("SVM, logistic regression", "Three-class probes on the statement's last token."),
    ("Mean difference, TTPD, supervised PCA", "Probes on the last token that know no neither."),
    ("Zero-shot", "No probe: the model is asked outright."),
    ("Character n-grams, text length", "Baselines that see the text, and no activations."),
    ("Shuffled labels", "A probe trained on labels in random order. It should be at chance."),
    ("MCC", "Matthews' correlation of calls with labels: 1 is perfect, and 0 is chance."),
    ("Alpha", "The share of statements on which the probe may rule out the right label."),
    ("Abstain", "To make no call, since no label or several are left at this alpha."),
)
COSINES = (
    *DIRECTIONS,
    ("OC, SJ", "Objective correctness, and the model's self-judgement of its own answer."),
    ("is-true, is-false", "The heads of a three-class probe: each tells one label from the rest."),
    ("Null band", "The range that holds 95% of what random directions give."),
)
STEERING = (
    ("Object", "The last entity of a statement: Latvia, in “Riga is in Latvia.”"),
    ("Dose", "How far activations are moved, in standard deviations along the direction."),
    ("Nat", "The unit of log-probability. A gain of 0.1 nats makes a token about 10% likelier."),
    ("β3", "The effect: the correct object's gain from plus over minus, less random tokens' gain."),
    ("NIE", "The normalised effect: the size of β3, in residual standard deviations."),
    ("Specific", "Larger in size than 95% of the effects of random directions."),
)
