"""The Alzheimer paper's noise study: `fracdsl compare` with its defaults, then once by the paper's recipe.

python benchmarks/noise_study.py  (about six minutes; name cases, such as `sir:auto`, to run only those)
"""

import sys
import time

import fracdsl

CASES = {
    "sir:auto": ("sir", {}),
    "sir:paper": ("sir", {"recipe": "paper", "repeats": 1}),
    "alzheimer:auto": ("alzheimer", {}),
    "alzheimer:paper": ("alzheimer", {"recipe": "paper", "repeats": 1}),
    "controls:auto": ("alzheimer_control", {"repeats": 1}),
}


def main() -> None:
    for case in sys.argv[1:] or CASES:
        name, options = CASES[case]
        cpu, wall = time.process_time(), time.perf_counter()
        result = fracdsl.compare(fracdsl.load(name), **options)
        print(f"== {case}: {time.process_time() - cpu:.0f} s of CPU, {time.perf_counter() - wall:.0f} s of wall time")
        print(result, flush=True)


if __name__ == "__main__":
    main()
