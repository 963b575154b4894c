-- Copies the example run from build/ into the package, with every value as it was, in under 25 MB.
ATTACH 'build/example.duckdb' AS made (READ_ONLY);
COPY FROM DATABASE made TO memory;

-- In this order, the largest table's p-values come in runs.
DELETE FROM statement_scores;
INSERT INTO statement_scores FROM made.statement_scores ORDER BY p_value_true, p_value_neither, p_value_false;

ATTACH 'pipelines/example/example.duckdb' AS packed (STORAGE_VERSION 'v2.0.0', BLOCK_SIZE 32768);
COPY FROM DATABASE memory TO packed;
DETACH packed;
