"""Making Ctrl-C end a command promptly, whatever it is computing.

Python raises KeyboardInterrupt only between calls into compiled code, and a thread pool then waits
for its threads. So a thread of ours hears the signal itself, gives the command a moment to unwind,
and then ends the process. SciPy's factorisations hold the GIL, which stops that thread too; for
them, this file also runs as a small process that kills its parent. Either way the system releases
the locks, and no file is written in place.
"""

import faulthandler
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

_GRACE_SECONDS = 1.0
_KILL_SECONDS = 1.6
_STATUS = 128 + signal.SIGINT

_last_acts: list[Callable[[], object]] = []


@contextmanager
def prompt_stop() -> Iterator[None]:
    """For the main thread of a process that is ours to end."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    stopped: Future[bool] = Future()
    threading.Thread(target=_watch, args=(receiver, stopped), daemon=True).start()
    previous = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
    backstop = _start_backstop()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        with sender:
            sender.shutdown(socket.SHUT_WR)
        if stopped.result():  # DuckDB and others turn the interrupt into errors of their own.
            raise SystemExit(_STATUS)
        backstop.close()


@contextmanager
def if_cut_short(act: Callable[[], object]) -> Iterator[None]:
    """`act` is called, in another thread, if the process is ended inside this block."""
    _last_acts.append(act)
    try:
        yield
    finally:
        _last_acts.remove(act)


def _watch(receiver: socket.socket, stopped: Future[bool]) -> None:
    with receiver:
        signals = (number for (number,) in iter(lambda: receiver.recv(1), b""))
        stopped.set_result(signal.SIGINT in signals)
        if not stopped.result():
            return
        time.sleep(_GRACE_SECONDS)
        with ExitStack() as acts:  # Innermost first, and all of them even if one fails.
            acts.callback(os._exit, _STATUS)
            for act in list(_last_acts):
                acts.callback(act)


def _start_backstop() -> ExitStack:
    """Closing the result calls it off."""
    stack = ExitStack()
    if os.name == "posix" and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        heard, told = os.pipe()
        command = [sys.executable, "-I", "-S", __file__, str(os.getpid())]
        process = stack.enter_context(
            subprocess.Popen(
                command, stdin=heard, stdout=subprocess.DEVNULL, start_new_session=True
            )
        )
        os.close(heard)
        stack.callback(process.kill)
        stack.callback(os.close, told)
        # This writes to the pipe from the signal's handler in C, which needs no GIL.
        faulthandler.register(signal.SIGINT, told, all_threads=False, chain=True)
        stack.callback(faulthandler.unregister, signal.SIGINT)
    return stack


def _backstop(parent: int) -> None:
    """Its input begins at Ctrl-C, and ends with the parent."""
    if sys.stdin.buffer.read(1):
        signal.signal(signal.SIGALRM, lambda *_: _kill(parent))
        signal.setitimer(signal.ITIMER_REAL, _KILL_SECONDS)
        sys.stdin.buffer.read()


def _kill(parent: int) -> None:
    if os.getppid() == parent:
        show_cursor = "\x1b[?25h\n" * sys.stderr.isatty()
        print(f"{show_cursor}Stopped. Repeat the command to resume.", file=sys.stderr, flush=True)
        os.kill(parent, signal.SIGKILL)


if __name__ == "__main__":
    _backstop(int(sys.argv[1]))
