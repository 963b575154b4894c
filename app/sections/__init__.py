"""What a page or the report says and draws: tables in, sentences and charts out. No Streamlit."""
