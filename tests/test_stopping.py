import os
import signal
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="sends signals")]

COMMAND = """
import ctypes, os, signal, sys, time
from probescope.stopping import if_cut_short, prompt_stop

def own_error():
    try:
        print(flush=True)
        time.sleep(600)
    except KeyboardInterrupt:
        raise RuntimeError("Query interrupted")

def stuck(library):
    libc = library(None)  # PyDLL keeps the GIL during a call.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # or the signal would end the sleep
    sys.setswitchinterval(60)
    try:
        libc.write(1, b"\\n", 1)
    finally:
        libc.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)
with prompt_stop(), if_cut_short(lambda: print("cut short", flush=True)):
    eval(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("call", "status", "printed"),
    [
        ("own_error()", 130, ""),
        ("stuck(ctypes.CDLL)", 130, "cut short"),
        ("stuck(ctypes.PyDLL)", -9, ""),
    ],
    ids=["an error in place of the interrupt", "compiled code", "compiled code with the GIL"],
)
def test_ctrl_c_ends_the_process(call, status, printed):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", COMMAND, call], **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            out, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, out.strip()) == (status, printed)
    assert "Traceback" not in errors
