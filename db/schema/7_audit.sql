CREATE TABLE audits (
    audit VARCHAR NOT NULL,       -- its name, once in a run
    probe VARCHAR NOT NULL,
    source VARCHAR,               -- the run's dataset or domain that it was fitted on, if any
    rule VARCHAR,                 -- of a W direction
    layer INTEGER NOT NULL,
    pooling VARCHAR NOT NULL,     -- on statements; an answer is always read at its last token
    fingerprint VARCHAR NOT NULL, -- of the vectors, which tells a repeat from another probe
    fitted_on INTEGER,            -- how many texts it was fitted on; NULL when unknown
    settings VARCHAR NOT NULL     -- JSON
);

CREATE TABLE audit_verdicts (
    audit VARCHAR NOT NULL,
    domain VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    verdict VARCHAR NOT NULL, -- correctness, self-judgement, both, surface cue, none found,
                              -- too few rows
    reversed BOOLEAN NOT NULL, -- an effect behind the verdict has an AUC below 0.5
    out_of_fold BOOLEAN NOT NULL,
    n INTEGER NOT NULL,
    left_out INTEGER NOT NULL, -- judged answers whose question the probe was fitted on
    note VARCHAR               -- why not the absolute rule
);

-- By part, the statistics and what `against` holds:
--   reads       oc_effect, sj_effect (against: a covariate that was regressed out: length,
--               log_prob, log_odds), conflict_auc (C over B), length_share
--   classes     true, false, neither, abstain, likeliest_neither: the whole probe's shares
--               (against: conflict, agreement, difference)
--   baselines   auc of the probe, or of the baseline in against; advantage: probe less baseline;
--               paired_auc: the probe's, on the rows of a baseline that has fewer
--   statements  auc, affirmative_auc, negated_auc (true over false), true_over_neither,
--               neither_over_false, neither_positive
--   neighbours  readout_cosine, steer_cosine (against: a direction that was fitted on data)
--   steering    beta3 on statements, judgement_shift on answers
--   probe       no statistic: reason says what a probe from elsewhere leaves unknown
CREATE TABLE audit_estimates (
    audit VARCHAR NOT NULL,
    part VARCHAR NOT NULL,
    data VARCHAR,      -- a dataset or domain; NULL when the run has nothing for this part
    unit VARCHAR,      -- what n counts: answer, statement
    rule VARCHAR,
    statistic VARCHAR,
    against VARCHAR,
    value DOUBLE,
    low DOUBLE,
    high DOUBLE,
    level DOUBLE,      -- of the interval or band: 0.99 where a verdict rests on it, else 0.95
    null_low DOUBLE,   -- the band of null directions; for steering, their whole range
    null_high DOUBLE,
    null_draws INTEGER,
    null_p_value DOUBLE,
    dose DOUBLE,
    finding VARCHAR,   -- of an effect: claimed, length, fragile, like_random, none, too_wide;
                       -- with a covariate taken out: survives, does_not_survive
    n INTEGER NOT NULL,
    replicates INTEGER,
    status VARCHAR NOT NULL,
    reason VARCHAR
);

CREATE VIEW audit_results AS
SELECT (SELECT name FROM run_info) AS run, audit, probe, source, layer,
    estimate.* EXCLUDE (audit), verdict
FROM audit_estimates AS estimate
JOIN audits USING (audit)
LEFT JOIN (SELECT audit, domain AS data, 'reads' AS part, verdict FROM audit_verdicts)
    USING (audit, data, part);
