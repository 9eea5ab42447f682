"""Runs a fracdsl command as a process of its own, for the benchmarks that time whole commands."""

import subprocess
import sys
import tempfile
from typing import NamedTuple

# A small process in between, since a child's peak memory starts from its parent's.
WATCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stderr=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=sys.stderr)
"""


class Run(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    output: bytes

    def __str__(self) -> str:
        return f"{self.wall:5.2f} s wall {self.cpu:5.2f} s CPU {self.megabytes:4.0f} MB"


def whole_process(*arguments: object, repeats: int = 1) -> Run:
    """The run of median wall time, in an empty folder."""
    command = [sys.executable, "-c", WATCHER, sys.executable, "-m", "fracdsl", *map(str, arguments)]
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
            done = subprocess.run(command, cwd=folder, stdout=output, stderr=subprocess.PIPE, check=True)
            output.seek(0)
            runs.append(Run(*map(float, done.stderr.split()), output.read()))
    return sorted(runs)[repeats // 2]
