"""The time that the symbolic steps share.

A step runs in a thread of its own, which is stopped as Ctrl-C would stop it: by an exception. So no process is
started, and none can be left behind. Compiled code cannot be stopped that way, so whatever calls FLINT first checks
the size of the job, and raises `TooLarge`.
"""

import ctypes
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_STOP = ctypes.py_object(SystemExit)  # not an Exception, so SymPy's own handlers let it pass


class TooLarge(Exception):
    """The step would not end in any reasonable time."""


class Budget:
    def __init__(self, seconds: float) -> None:
        self.left = seconds
        self.more_time_helps = False
        self.left_out: list[str] = []

    def attempt(self, what: str, step: Callable[[], T], share: float = 0.25) -> T | None:
        """`step()`, or None if it takes more than this share of the time that is left."""
        began = time.monotonic()
        try:
            return _within(share * self.left, step)
        except (TimeoutError, TooLarge) as cause:
            self.more_time_helps |= isinstance(cause, TimeoutError)
            if what not in self.left_out:
                self.left_out.append(what)
            return None
        finally:
            self.left -= time.monotonic() - began


def _within(seconds: float, step: Callable[[], T]) -> T:
    if seconds <= 0:
        raise TimeoutError
    results: list[T] = []
    faults: list[Exception] = []
    ended = threading.Event()  # Thread.join, if Ctrl-C interrupts it, takes a running thread for dead

    def run() -> None:
        try:
            results.append(step())
        except SystemExit:
            return
        except Exception as fault:
            faults.append(fault)
        ended.set()

    worker = threading.Thread(target=run, daemon=True)
    try:
        worker.start()
        ended.wait(min(seconds, threading.TIMEOUT_MAX))
    finally:
        while worker.is_alive():
            if not (results or faults):  # perhaps more than once, since a destructor swallows exceptions
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(worker.ident or 0), _STOP)
            worker.join(0.2)
    if results:
        return results[0]
    raise faults[0] if faults else TimeoutError
