"""The dashboard's server process, which `launcher.py` starts.

The entry script is here since Streamlit would take a `pages` folder beside it for its own menu.
"""
