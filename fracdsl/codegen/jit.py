"""How this package's loops are compiled: once for each installation, with a notice, and without the GIL."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event

_SOURCES: dict[Any, set[str]] = {}  # the files that each kernel's machine code comes from


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return _compiled(function, no_cpython_wrapper=True)


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep its machine code on disk."""
    compiled = _compiled(function, nogil=True)
    # Numba names a cache after the function, and overlooks changes in the files of its callees.
    digests = "".join(sorted(map(_digest, _SOURCES[compiled])))
    function.__qualname__ += "_" + hashlib.sha256(digests.encode()).hexdigest()[:12]
    with contextlib.suppress(RuntimeError):  # no folder can be written: each process compiles for itself
        compiled.enable_caching()
    return compiled


def _compiled(function: Any, **options: Any) -> Any:
    # Kernels allocate nothing, so they do without reference counts, which would cost more than their arithmetic.
    options |= {"no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(function, error_model="numpy", **options)
    _SOURCES[compiled] = files = {function.__code__.co_filename}
    homes = (__package__, function.__module__.rpartition(".")[0])
    for used in function.__globals__.values():
        if isinstance(used, numba.core.dispatcher.Dispatcher):
            files |= _SOURCES[used]
        elif isinstance(used, FunctionType | type) and used.__module__.startswith(homes):
            files.add(str(sys.modules[used.__module__].__file__))
    return compiled


@cache
def _digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


class _Notice(event.Listener):
    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"] in _SOURCES:
            self.given = True
            print(
                "fracdsl: compiling the solver, which takes some seconds; it is kept for later runs",
                file=sys.stderr,
                flush=True,
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())
