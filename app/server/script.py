"""The script that Streamlit runs for every visit and every click."""

import sys
from pathlib import Path

from probescope.app.shell import show

show(Path(sys.argv[1]))
