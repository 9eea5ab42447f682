"""How often the 95% intervals of `fit` hold the true value, on 200 simulated epidemics for each loss.

python benchmarks/intervals.py  (about three minutes on two cores)

Each fit has 40 values and no starting guess. The last two rows learn the order as well, and show how often memory
is found where there is some, and where there is none.
"""

import time
from functools import partial

import numpy as np

import fracdsl
from fracdsl.studies.parallel import map_work

MODEL = """
alpha = ? in [0.5, 1]; beta = ? in [0.05, 2]; gamma = ? in [0.01, 1]
D^alpha S = -beta*S*I/5000
D^alpha I = beta*S*I/5000 - gamma*I
C = 5000 - S
S(0) = 4950; I(0) = 50
"""
RATES = {"beta": 0.6, "gamma": 0.15}
TIMES = np.arange(1.0, 41.0)
SETS = 200
NOISE = {
    "absolute": lambda mean, random: mean + 60 * random.standard_normal(mean.size),
    "relative": lambda mean, random: mean * (1 + 0.1 * random.standard_normal(mean.size)),
    "log": lambda mean, random: mean * np.exp(0.2 * random.standard_normal(mean.size)),
    "poisson": lambda mean, random: random.poisson(mean),
}


def one_set(loss: str, order: float, model: fracdsl.Model, seed: int) -> tuple[list[bool], bool, float]:
    began, truth = time.process_time(), {**RATES, "alpha": order}
    outputs = fracdsl.solve(model.set(truth), until=TIMES[-1], rtol=1e-10).outputs([0, *TIMES])
    target, mean = ("change(C)", np.diff(outputs["C"])) if loss == "poisson" else ("I", outputs["I"][1:])
    data = {"t": TIMES, "seen": NOISE[loss](mean, np.random.default_rng(seed))}
    found = fracdsl.fit(model, data, column={"seen": target}, loss=loss)
    intervals = {name: estimate.interval or (np.nan, np.nan) for name, estimate in found.parameters.items()}
    held = [low <= truth[name] <= high for name, (low, high) in intervals.items()]  # no interval counts as a miss
    return held, found.memory == "needed", time.process_time() - began


def main() -> None:
    free = fracdsl.parse(MODEL)
    rows = [*((loss, 0.85, free.set(alpha=0.85)) for loss in NOISE), ("absolute", 0.85, free), ("absolute", 1, free)]
    for loss, order, model in rows:
        began = time.perf_counter()
        found = map_work(partial(one_set, loss, order), model, range(SETS), description=loss, jobs=2)
        held, needed, cpu = zip(*found, strict=True)
        shares = [f"{name} {share:.1%}" for name, share in zip(model.unset, np.mean(held, axis=0), strict=True)]
        memory = [f"memory needed {np.mean(needed):.1%}"] * (model is free)
        spent = f"{sum(cpu):.0f} s CPU, {time.perf_counter() - began:.0f} s wall"
        print(f"{loss:9} order {order:<5} {', '.join([*shares, *memory])}  ({spent})", flush=True)


if __name__ == "__main__":
    main()
