CREATE TABLE steering_estimates (
    dataset VARCHAR NOT NULL,        -- whose test statements are steered
    source VARCHAR NOT NULL,
    direction VARCHAR NOT NULL,
    rule VARCHAR,
    layer INTEGER,
    dose DOUBLE NOT NULL,
    representative BOOLEAN NOT NULL, -- the layer with the median beta3 among the best layers
    sigma DOUBLE,
    correct_plus DOUBLE,             -- the 2 by 2 means, as changes in log-probability
    correct_minus DOUBLE,
    random_plus DOUBLE,
    random_minus DOUBLE,
    beta0 DOUBLE,
    beta1 DOUBLE,
    beta2 DOUBLE,
    beta3 DOUBLE,
    standard_error DOUBLE,           -- of beta3, clustered by statement
    low DOUBLE,
    high DOUBLE,
    p_value DOUBLE,                  -- clustered t test
    residual_sd DOUBLE,
    nie DOUBLE,
    locality_kl DOUBLE,              -- nats; the correct token is left out
    locality_low DOUBLE,
    locality_high DOUBLE,
    null_beta3 DOUBLE[],             -- of each null direction, at the representative layer
    null_nie DOUBLE[],
    null_t_test_p DOUBLE[],
    null_p_value DOUBLE,             -- the rank of |beta3| among the nulls, uncorrected
    n INTEGER NOT NULL,
    status VARCHAR NOT NULL,
    reason VARCHAR
);

CREATE TABLE steered_statements (
    dataset VARCHAR NOT NULL,
    source VARCHAR NOT NULL,
    direction VARCHAR NOT NULL,
    rule VARCHAR,
    layer INTEGER NOT NULL,
    dose DOUBLE NOT NULL,
    statement_id INTEGER NOT NULL,
    correct_plus DOUBLE NOT NULL,
    correct_minus DOUBLE NOT NULL,
    random_plus DOUBLE NOT NULL,
    random_minus DOUBLE NOT NULL,
    locality_kl DOUBLE NOT NULL
);

CREATE VIEW steering_effects AS
SELECT (SELECT name FROM run_info) AS run, * FROM steering_estimates;
