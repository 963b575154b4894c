CREATE TABLE audits (
    audit VARCHAR NOT NULL,       -- its name, once in a run
    probe VARCHAR NOT NULL,       -- or a table's score columns
    source VARCHAR,               -- the run's dataset or domain that it was fitted on, if any
    rule VARCHAR,                 -- of a W direction
    layer INTEGER,                -- NULL for a table of scores, as both poolings are
    pooling VARCHAR,              -- on statements: last_token, bag (the highest token), mean
    fingerprint VARCHAR NOT NULL, -- tells a repeat from an audit of another probe or score
    fitted_on INTEGER,            -- how many texts it was fitted on; NULL when unknown
    settings VARCHAR NOT NULL,    -- JSON
    method VARCHAR,               -- ladder; NULL, like those below, for the rule of format 1
    answers VARCHAR,              -- where they are from: table, run, log, given
    answer_pooling VARCHAR,
    higher_is_true BOOLEAN,
    notes VARCHAR[],              -- what was assumed in reading the probe or the table
    unused_columns VARCHAR[],     -- a table's numeric columns that played no part
    unpublished VARCHAR[]         -- the stages that the run still lacked, if it was unfinished
);

CREATE TABLE audit_verdicts (
    audit VARCHAR NOT NULL,
    domain VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,     -- of the four cells, on which no verdict rests
    verdict VARCHAR NOT NULL,  -- correctness, self-judgement, both, confidence, surface cue,
                               -- no effect, none found, too few rows
    reversed BOOLEAN NOT NULL, -- an effect behind the verdict has an AUC below 0.5
    out_of_fold BOOLEAN NOT NULL,
    n INTEGER NOT NULL,
    left_out INTEGER NOT NULL, -- answers whose question the probe was fitted on
    note VARCHAR,              -- format 1 only: why not the absolute rule
    score VARCHAR,             -- the column, or the probe
    questions INTEGER,
    incomplete INTEGER,        -- answers that are left out for lack of a rival's value
    untested VARCHAR[],        -- p_judge, log_probability, response, or a user's cue
    behind VARCHAR[],          -- the effects that the verdict speaks of
    cue VARCHAR,               -- for surface cue: the one that takes most
    questions_needed INTEGER,  -- for none found: about how many would decide
    reversed_effects VARCHAR[] -- those of `behind` that are reversed
);

-- By part, the statistics and what `against` holds:
--   ladder       oc_effect (correctness), sj_effect (self-judgement), as AUCs
--                (against: the step: alone, other_label, surface_cues, confidence)
--   rivals       for either effect, such as oc_effect: oc_effect_taken, the share that one cue
--                takes (against: the cue); oc_effect_margin, the margin asked (against: the step);
--                oc_effect_largest_margin, if the effect is clear of chance at the last step
--   reads        oc_effect, sj_effect: the ladder's step other_label; conflict_auc (C over B);
--                cell_auc (against: two cells, the first over the second)
--   monitor      auc, recall (at 1% false positives), brier; mean_probability and share_correct
--                (against: a bin of the reliability curve)
--   differences  auc, and each effect at each step, such as oc_effect_alone: score less against
--   classes      true, false, neither, abstain, likeliest_neither: the whole probe's shares
--                (against: conflict, agreement, difference)
--   baselines    auc of the probe, or of the baseline in against; advantage: probe less baseline;
--                paired_auc: the probe's, on the rows of a baseline that has fewer
--   statements   auc, affirmative_auc, negated_auc (true over false), true_over_neither,
--                neither_over_false, neither_positive
--   neighbours   readout_cosine, steer_cosine (against: a direction that was fitted on data)
--   steering     beta3 on statements, judgement_shift on answers
-- Format 1 has no ladder. Its reads are means of two cells' AUCs, with the covariate in against
-- taken out, and its part probe holds notes.
CREATE TABLE audit_estimates (
    audit VARCHAR NOT NULL,
    part VARCHAR NOT NULL,
    data VARCHAR,      -- a dataset or domain; NULL when there is nothing for this part
    unit VARCHAR,      -- what n counts: answer, statement
    rule VARCHAR,
    statistic VARCHAR,
    against VARCHAR,
    value DOUBLE,
    low DOUBLE,
    high DOUBLE,
    level DOUBLE,      -- of the interval or band
    null_low DOUBLE,   -- the band of null directions; for steering, their whole range
    null_high DOUBLE,
    null_draws INTEGER,
    null_p_value DOUBLE,
    dose DOUBLE,
    finding VARCHAR,   -- format 1 only: what the earlier rule made of an effect
    n INTEGER NOT NULL,
    replicates INTEGER,
    status VARCHAR NOT NULL,
    reason VARCHAR,
    score VARCHAR      -- in the first five parts: the column, or the probe
);

CREATE VIEW audit_results AS
SELECT (SELECT name FROM run_info) AS run, estimate.audit, probe, source, layer,
    estimate.* EXCLUDE (audit), verdict, reversed, reversed_effects,
    coalesce(method, 'format 1') AS method
FROM audit_estimates AS estimate
JOIN audits USING (audit)
LEFT JOIN audit_verdicts AS found
    ON found.audit = estimate.audit AND found.domain = estimate.data
    AND found.score IS NOT DISTINCT FROM estimate.score AND part IN ('ladder', 'reads');
