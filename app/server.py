"""The launcher's child process: Streamlit, tied to its parent's life."""

import os
import threading

from streamlit import net_util
from streamlit.web import cli


def _leave_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


if __name__ == "__main__":
    # Streamlit looks this machine's addresses up on the internet whenever a page of an unknown
    # origin connects, and has no option against it.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    cli.main(prog_name="streamlit")
