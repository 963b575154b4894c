"""From a user's data to the examples and questions that analyses work on.

1. Bytes become a `table` of `cells`: `table_files`, `hf_dataset` and `in_memory`.
2. Columns get roles by one rule, `column_roles`, from what `column_words` sees in each column.
   `labels` then settles what the labels mean.
3. The table becomes `statements` (with `statement_text` and `splitting`), or by way of
   `question_table`, `questions` or `answer_logs` (with `grading`).

`loading` takes an entry of a study through these steps, be it a file or one of the `named_sets`.
`inspection` shows the result and runs the `data_checks`. `statement_maker` turns facts into
statements, with `invented_names` for those that are neither true nor false.
"""
