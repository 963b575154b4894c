-- Both vectors are in raw activation space.
CREATE TABLE directions (
    source VARCHAR NOT NULL,    -- a dataset of statements or a domain of questions
    direction VARCHAR NOT NULL, -- a one-head probe's name; PROBE_CLASS, as in sawmil_true;
                                -- W_mix, W_meta, W_truth, W_oc
    rule VARCHAR,               -- the self-judgement rule behind a W direction, else NULL
    layer INTEGER NOT NULL,
    readout FLOAT[] NOT NULL,
    steer FLOAT[] NOT NULL      -- of length 1
);

-- Every ordered pair. The band holds 95% of the cosines between a and null directions of b's source.
CREATE TABLE cosines (
    layer INTEGER NOT NULL,
    vector VARCHAR NOT NULL,    -- readout, steer
    source_a VARCHAR NOT NULL,
    direction_a VARCHAR NOT NULL,
    rule_a VARCHAR,
    source_b VARCHAR NOT NULL,
    direction_b VARCHAR NOT NULL,
    rule_b VARCHAR,
    cosine DOUBLE NOT NULL,
    null_low DOUBLE NOT NULL,
    null_high DOUBLE NOT NULL
);

CREATE VIEW direction_cosines AS SELECT (SELECT name FROM run_info) AS run, * FROM cosines;

-- Of the readouts' scores, on rows of b's source that neither was fitted on: a dataset's test rows,
-- or a domain's main sample, out of fold. The band is of a's scores with null directions of b's source.
CREATE TABLE score_correlations (
    layer INTEGER NOT NULL,
    source_a VARCHAR NOT NULL,
    direction_a VARCHAR NOT NULL,
    rule_a VARCHAR,
    source_b VARCHAR NOT NULL,
    direction_b VARCHAR NOT NULL,
    rule_b VARCHAR,
    correlation DOUBLE NOT NULL,
    null_low DOUBLE NOT NULL,
    null_high DOUBLE NOT NULL,
    n INTEGER NOT NULL
);

-- The next two tables let any direction be steered live, with no activation cache at hand.
CREATE TABLE null_directions (
    source VARCHAR NOT NULL,
    rule VARCHAR,
    layer INTEGER NOT NULL,
    draw INTEGER NOT NULL,
    vector FLOAT[] NOT NULL
);

-- The standard deviation of a dataset's calibration rows along a direction: a dose of 1.
CREATE TABLE dose_scales (
    dataset VARCHAR NOT NULL,
    source VARCHAR NOT NULL,
    direction VARCHAR NOT NULL,
    rule VARCHAR,
    layer INTEGER NOT NULL,
    sigma DOUBLE NOT NULL
);
