-- What typed text is compared with, so that the live pages need no activation cache.

-- How far the calibration rows lie from the training rows, by the mean of their tokens.
CREATE TABLE familiarity (
    dataset VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    centre FLOAT[] NOT NULL,
    gain FLOAT[] NOT NULL,       -- 1 over each feature's standard deviation; 0 for a constant one
    distances DOUBLE[] NOT NULL  -- sorted mean squared z-scores
);

-- An answer's score in answer_scores is activation . vector + intercept. At up to three layers.
CREATE TABLE answer_axes (
    source VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    fold INTEGER,                -- fitted without this fold's questions; NULL for all of them
    direction VARCHAR NOT NULL,  -- W_meta, W_truth
    vector FLOAT[] NOT NULL,
    intercept DOUBLE NOT NULL
);

-- The questions of the main sample.
CREATE TABLE question_folds (
    source VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    question_id VARCHAR NOT NULL,
    fold INTEGER NOT NULL
);
