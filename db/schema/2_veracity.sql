CREATE TABLE statements (
    dataset VARCHAR NOT NULL,
    statement_id INTEGER NOT NULL,
    text VARCHAR NOT NULL,
    label VARCHAR NOT NULL, -- true, false, neither
    subject VARCHAR NOT NULL,
    object_start INTEGER,   -- character offsets of the object in text
    object_end INTEGER,
    negated BOOLEAN NOT NULL,
    split VARCHAR NOT NULL, -- train, calibration, test, dropped
    messages VARCHAR,       -- a transcript, as JSON; text then holds the characters that are read
    spans INTEGER[][],      -- those characters, each range as [message, start, end]
    tools VARCHAR,          -- the tools that it offers, as JSON
    other_columns VARCHAR,  -- JSON: its short values that have no role, for audit --cue
    label_name VARCHAR,     -- the user's word for its label, such as lie
    array_row INTEGER,      -- of stored activations, counted from 0 through their files
    own_id VARCHAR,         -- a transcript's value in the user's column of ids
    position VARCHAR        -- and where it stood in their file, such as line 12
);

-- layer is NULL, here and below, for probes that read no activations.
CREATE TABLE fitted_probes (
    dataset VARCHAR NOT NULL,
    probe VARCHAR NOT NULL,
    layer INTEGER,
    pooling VARCHAR NOT NULL,  -- the probe's own: last_token, bag, mean, attention or text
    validation_mcc DOUBLE,     -- on held-out groups of the training split
    chosen BOOLEAN NOT NULL,   -- this probe's best layer by validation_mcc
    classes VARCHAR[],
    readout FLOAT[][],
    intercept DOUBLE[],
    steer FLOAT[][],
    softmax_weights DOUBLE[][],
    softmax_bias DOUBLE[],
    settings VARCHAR,          -- JSON: C, k, eta, whether a mask was ignored
    status VARCHAR NOT NULL,
    reason VARCHAR,
    query FLOAT[]              -- under attention, a bag's tokens weigh softmax(tokens @ query)
);

-- Sorted nonconformity scores of the calibration rows: -y * s for a head, and for the whole probe
-- the log-odds of the margin score.
CREATE TABLE calibrations (
    dataset VARCHAR NOT NULL,
    probe VARCHAR NOT NULL,
    layer INTEGER,
    pooling VARCHAR NOT NULL,
    head VARCHAR,              -- NULL for the whole probe, else one head's binary calibration
    nonconformity DOUBLE[] NOT NULL
);

-- The test rows of target, under a probe fitted on dataset.
CREATE TABLE statement_scores (
    dataset VARCHAR NOT NULL,
    target VARCHAR NOT NULL,
    probe VARCHAR NOT NULL,
    layer INTEGER,
    pooling VARCHAR NOT NULL,
    statement_id INTEGER NOT NULL,
    probability_true FLOAT,
    probability_false FLOAT,
    probability_neither FLOAT, -- NULL under a two-class probe
    p_value_true DOUBLE,       -- conformal: the label is in the set when this exceeds alpha
    p_value_false DOUBLE,
    p_value_neither DOUBLE,
    outcome VARCHAR            -- a label or abstain; only for zero-shot, which has no p-values,
                               -- and whose probabilities leave the rest of the mass to abstaining
);

CREATE TABLE probe_estimates (
    dataset VARCHAR NOT NULL,
    target VARCHAR NOT NULL,   -- differs from dataset for transfer, which is at the chosen layer
    probe VARCHAR NOT NULL,
    layer INTEGER,
    pooling VARCHAR NOT NULL,
    polarity VARCHAR NOT NULL, -- all, affirmative, negated
    metric VARCHAR NOT NULL,   -- mcc, mcc_accepted, acceptance, weighted_mcc,
                               -- mcc_abstain_as_neither, coverage, set_size, auc_true_false,
                               -- auc_neither, confident_neither, confident_prefix, recall, brier
    value DOUBLE,
    low DOUBLE,
    high DOUBLE,
    n INTEGER NOT NULL,
    replicates INTEGER,
    status VARCHAR NOT NULL,
    reason VARCHAR
);

-- The reliability curve of the true and false test rows, at the chosen layer.
CREATE TABLE probe_reliability (
    dataset VARCHAR NOT NULL,
    target VARCHAR NOT NULL,
    probe VARCHAR NOT NULL,
    layer INTEGER,
    pooling VARCHAR NOT NULL,
    bin_low DOUBLE NOT NULL,   -- of the probability of true against false
    bin_high DOUBLE NOT NULL,
    predicted DOUBLE NOT NULL, -- its mean in the bin
    value DOUBLE,              -- the share of the bin's rows that are true
    low DOUBLE,
    high DOUBLE,
    n INTEGER NOT NULL,
    status VARCHAR NOT NULL,
    reason VARCHAR
);

-- The is-true against the is-false head of svm and sawmil.
CREATE TABLE head_geometry (
    dataset VARCHAR NOT NULL,
    probe VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    space VARCHAR NOT NULL,    -- raw (the readouts) or z_scored
    cosine DOUBLE NOT NULL,
    effective_rank DOUBLE NOT NULL,
    one_axis_cosine DOUBLE,    -- the same fit on one planted truth axis; at the chosen layer
    one_axis_effective_rank DOUBLE
);

-- Test rows' last tokens on the first two principal components of the z-scored training rows.
CREATE TABLE statement_projections (
    dataset VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    statement_id INTEGER NOT NULL,
    x FLOAT NOT NULL,
    y FLOAT NOT NULL
);

-- The tokens that were read of each transcript, each as [message, start, end].
CREATE TABLE transcript_tokens (
    dataset VARCHAR NOT NULL,
    statement_id INTEGER NOT NULL,
    tokens INTEGER[][] NOT NULL
);

-- Transcripts of every split, under each stored probe at its chosen layer.
CREATE TABLE transcript_scores (
    dataset VARCHAR NOT NULL,
    probe VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    statement_id INTEGER NOT NULL,
    call VARCHAR NOT NULL,            -- the likeliest label
    probability_label DOUBLE NOT NULL, -- of the row's own label
    token_scores FLOAT[] NOT NULL     -- each token's log-odds of true over false
);

CREATE VIEW probe_metrics AS
SELECT
    (SELECT name FROM run_info) AS run,
    estimate.*,
    fit.chosen,
    estimate.pooling = fit.pooling AS own_pooling
FROM probe_estimates AS estimate
JOIN fitted_probes AS fit
    ON fit.dataset = estimate.dataset
    AND fit.probe = estimate.probe
    AND fit.layer IS NOT DISTINCT FROM estimate.layer;
