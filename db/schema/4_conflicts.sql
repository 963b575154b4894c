CREATE TABLE conflict_estimates (
    source VARCHAR NOT NULL,    -- where the directions were fitted
    target VARCHAR NOT NULL,    -- whose conflicts are scored; out of fold when it is the source
    rule VARCHAR NOT NULL,
    threshold DOUBLE NOT NULL,
    draw INTEGER NOT NULL,
    control VARCHAR NOT NULL,   -- none, source_fixed_effects, target_fixed_effects, residualised,
                                -- letter_effects, length_matched, shuffled_labels,
                                -- random_directions, xy_labels, threshold_sweep, second_draw
    statistic VARCHAR NOT NULL, -- AUCs: mix_c_over_b, oc_c_over_b, meta_sj, truth_oc. delta_cb.
                                -- Target fixed effects: delta_fe, meta_sj_coefficient,
                                -- truth_oc_coefficient, meta_sj_minus_oc, truth_sj_minus_oc
    layer INTEGER,              -- NULL for the mean over the window
    in_window BOOLEAN NOT NULL,
    value DOUBLE,               -- for the two nulls, low and high bound the null draws instead
    low DOUBLE,
    high DOUBLE,
    p_value DOUBLE,             -- the two nulls only
    n INTEGER NOT NULL,
    replicates INTEGER,
    refitted BOOLEAN,           -- the interval also resamples the source and refits the directions
    status VARCHAR NOT NULL,
    reason VARCHAR
);

-- Descriptive: the layer with the highest mean delta_cb over the transfers.
CREATE TABLE peak_layers (rule VARCHAR NOT NULL, layer INTEGER NOT NULL, delta_cb DOUBLE NOT NULL);

-- The main sample of target; out of fold when it is the source, under the first deal into folds.
CREATE TABLE answer_scores (
    source VARCHAR NOT NULL,
    target VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    question_id VARCHAR NOT NULL,
    sample INTEGER NOT NULL,
    w_mix FLOAT,
    w_meta FLOAT,
    w_truth FLOAT,
    w_oc FLOAT
);

CREATE VIEW conflict_auc AS
SELECT (SELECT name FROM run_info) AS run, * EXCLUDE (control, draw, p_value)
FROM conflict_estimates
WHERE control = 'none';

-- Steering at an answer's last token: the change in the Yes/No log-odds, plus minus minus.
CREATE TABLE judgement_steering (
    source VARCHAR NOT NULL,
    direction VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    layer INTEGER,
    dose DOUBLE NOT NULL,
    sigma DOUBLE,
    effect DOUBLE,
    low DOUBLE,
    high DOUBLE,
    null_effects DOUBLE[],
    null_p_value DOUBLE,
    lead DOUBLE, -- of W_meta only: its effect less the size of W_truth's, on the same answers
    lead_low DOUBLE,
    lead_high DOUBLE,
    n INTEGER NOT NULL,
    status VARCHAR NOT NULL,
    reason VARCHAR
);
