"""The script that Streamlit runs for every visit and every click."""

import streamlit as st

st.title("probescope")
