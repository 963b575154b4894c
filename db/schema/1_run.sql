-- In every table, status is 'ok' or 'not_estimable'. A row that is not estimable has a reason and
-- NULL values. n is the number of rows behind an estimate; low and high bound a 95% interval.

CREATE TABLE run_info (
    name VARCHAR NOT NULL,
    format_version INTEGER NOT NULL,
    study VARCHAR NOT NULL,      -- JSON with every default filled in, prompts included
    study_hash VARCHAR NOT NULL, -- of the settings, the rows and the weights
    model VARCHAR,               -- NULL in a run made from an answer log alone
    model_revision VARCHAR,      -- the hub commit, or a digest of a folder's files
    n_layers INTEGER,
    hidden_size INTEGER,
    dtype VARCHAR,
    device VARCHAR,
    libraries VARCHAR NOT NULL,  -- JSON, name to version
    created_at TIMESTAMP NOT NULL -- UTC
);

CREATE TABLE stages (
    position INTEGER NOT NULL,
    stage VARCHAR NOT NULL,
    title VARCHAR NOT NULL,
    seconds DOUBLE -- NULL until the stage is published
);

-- What a reader should know about how a stage treated a dataset or domain.
CREATE TABLE notes (source VARCHAR NOT NULL, note VARCHAR NOT NULL);
