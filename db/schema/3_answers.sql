CREATE TABLE domains (
    domain VARCHAR NOT NULL,
    prompt VARCHAR NOT NULL, -- the user turn, around {question}
    answer_start VARCHAR NOT NULL,
    max_new_tokens INTEGER NOT NULL,
    fill INTEGER,            -- the rows of each cell at which the asking was to stop, if any
    filled BOOLEAN           -- whether every cell reached them, under the absolute rule
);

CREATE TABLE questions (
    domain VARCHAR NOT NULL,
    question_id VARCHAR NOT NULL,
    kind VARCHAR NOT NULL, -- numeric, name, choice
    question VARCHAR NOT NULL, -- with its options, if it has any
    reference_answers VARCHAR[] NOT NULL,
    options VARCHAR[],
    position INTEGER -- in the domain's order
);

CREATE TABLE answers (
    domain VARCHAR NOT NULL,
    question_id VARCHAR NOT NULL,
    sample INTEGER NOT NULL,
    response VARCHAR NOT NULL,
    correct BOOLEAN,       -- NULL when the response is unusable
    reason VARCHAR,
    array_row INTEGER,     -- as in statements
    pair_id VARCHAR,       -- where a log paired its answers
    logged_p_judge DOUBLE, -- where a log judged them
    other_columns VARCHAR  -- JSON: a log's short values that have no role, for audit --cue
);

CREATE TABLE judgements (
    domain VARCHAR NOT NULL,
    draw INTEGER NOT NULL, -- 0 is the main draw of pairs
    question_id VARCHAR NOT NULL,
    sample INTEGER NOT NULL,
    correct BOOLEAN NOT NULL,
    log_odds DOUBLE,       -- Yes against No; NULL when the judgement is unusable
    p_judge DOUBLE,
    yes_no_mass DOUBLE,
    xy_log_odds DOUBLE,    -- correct against not, as the mean of the next two
    x_log_odds DOUBLE,     -- when X means correct
    y_log_odds DOUBLE,     -- when Y does
    log_prob DOUBLE,       -- mean over the answer's tokens; for a choice, among the letters
    n_tokens INTEGER,
    rendered_length INTEGER,
    reason VARCHAR
);

-- Whether the two orders of the X/Y labels agree, on the main draw: the AUC of y_log_odds for the
-- answers whose x_log_odds are above their median. A fixed liking for a letter does not move it.
CREATE TABLE label_orders (
    domain VARCHAR NOT NULL,
    value DOUBLE,
    low DOUBLE,
    high DOUBLE,
    replicates INTEGER,
    n INTEGER NOT NULL,
    status VARCHAR NOT NULL,
    reason VARCHAR
);

-- What is left of the main draw after each step that comes before the rule.
CREATE TABLE funnel (
    domain VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    step VARCHAR NOT NULL,
    questions INTEGER NOT NULL,
    answers INTEGER
);

CREATE TABLE quadrant_sweep (
    domain VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,      -- absolute, relative
    threshold DOUBLE NOT NULL,  -- tau, or the share taken from each end
    filter VARCHAR NOT NULL,    -- pairs (absolute rule only), rows
    main BOOLEAN NOT NULL,      -- the sample that the experiments use
    quadrant VARCHAR NOT NULL,  -- A, B, C, D; an empty one has n = 0
    n INTEGER NOT NULL,
    questions INTEGER NOT NULL, -- with a row in any of the four quadrants
    low_cut DOUBLE,             -- the cut-offs, as p_judge
    high_cut DOUBLE
);

-- The rows of the main sample.
CREATE TABLE answer_quadrants (
    domain VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    question_id VARCHAR NOT NULL,
    sample INTEGER NOT NULL,
    quadrant VARCHAR NOT NULL
);

CREATE VIEW quadrant_counts AS
SELECT (SELECT name FROM run_info) AS run, domain, rule, quadrant, n
FROM quadrant_sweep
WHERE main;

-- What `run --answers` needs to make each domain again, perhaps with corrected grades.
CREATE VIEW answer_log AS
SELECT
    (SELECT name FROM run_info) AS run,
    a.domain,
    q.question,
    q.reference_answers,
    a.response,
    a.correct,
    a.reason AS unusable,
    coalesce(a.logged_p_judge, j.p_judge) AS p_judge,
    CASE
        WHEN a.logged_p_judge IS NOT NULL THEN 'log'
        WHEN j.p_judge IS NOT NULL THEN 'model'
    END AS judged_by,
    a.question_id,
    a.sample,
    a.pair_id,
    dense_rank() OVER (ORDER BY s.position, a.domain, q.position, a.question_id) AS question_number,
    q.kind,
    q.options,
    d.prompt AS prompt_template,
    d.answer_start,
    d.max_new_tokens
FROM answers AS a
JOIN questions AS q ON q.domain = a.domain AND q.question_id = a.question_id
JOIN domains AS d ON d.domain = a.domain
LEFT JOIN stages AS s ON s.stage = 'answers:' || a.domain
LEFT JOIN judgements AS j
    ON j.domain = a.domain AND j.question_id = a.question_id AND j.sample = a.sample AND j.draw = 0
ORDER BY question_number, a.sample;
