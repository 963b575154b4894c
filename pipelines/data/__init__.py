"""Statements, questions and answers: built in, published, or from a file."""
