"""The Streamlit dashboard: a launcher, pages, and functions from a table to a chart."""
