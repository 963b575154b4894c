-- In every table, status is 'ok' or 'not_estimable'. A row that is not estimable has a reason and
-- NULL values. n is the number of rows behind an estimate; low and high bound a 95% interval.

CREATE TABLE run_info (
    name VARCHAR NOT NULL,
    format_version INTEGER NOT NULL,
    study VARCHAR NOT NULL,      -- JSON with every default filled in, prompts included, and no folder
    study_hash VARCHAR NOT NULL, -- of the settings, the rows and the weights
    model VARCHAR,               -- a hub's name or a folder's whole path; NULL with no model
    model_revision VARCHAR,      -- the hub commit, or a digest of a folder's files
    n_layers INTEGER,
    hidden_size INTEGER,
    dtype VARCHAR,
    device VARCHAR,
    libraries VARCHAR NOT NULL,  -- JSON, name to version
    created_at TIMESTAMP NOT NULL, -- UTC
    arithmetic VARCHAR,          -- how products were rounded; NULL where all was in dtype
    model_type VARCHAR,          -- the family, as transformers names it
    arrays VARCHAR,              -- JSON, for stored activations: files (never shown), has_tokens, depth
    study_with_paths VARCHAR     -- never shown: a format-1 study, where it named folders
);

CREATE TABLE stages (
    position INTEGER NOT NULL,
    stage VARCHAR NOT NULL,
    title VARCHAR NOT NULL,
    seconds DOUBLE,        -- NULL until the stage is published
    format_version INTEGER -- of the release that computed it
);

-- What a reader should know about how a stage treated a dataset or domain.
CREATE TABLE notes (source VARCHAR NOT NULL, note VARCHAR NOT NULL);
