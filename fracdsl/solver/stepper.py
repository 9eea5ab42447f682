"""The march over the interval: try a step, judge it, take it or shorten it."""

import math

import numpy as np

from fracdsl.codegen.evaluator import run
from fracdsl.codegen.instructions import Stage
from fracdsl.codegen.jit import entry, kernel
from fracdsl.codegen.lanes import WIDTH, Lanes, highest, if_less, load, spread, store
from fracdsl.solver.accuracy import at_pole, first_flip, step_error
from fracdsl.solver.memory import RUNGS, SPACING, Memory, recall, remember
from fracdsl.solver.newton import ROUNDOFF, TINY, iterate, stiffness
from fracdsl.solver.program import Program
from fracdsl.solver.radau import NODES, TO_SERIES, TO_SHAPE, fill_integral, times
from fracdsl.solver.segments import END, OPENING, ORIGIN
from fracdsl.solver.state import Outcome, Record, Work
from fracdsl.solver.trajectory import LENGTH, SINCE, STEP_END, STEP_ORIGIN

FIRST_RUNG = 20  # of the first trial after a start or a jump
MOST_RISE = 6  # rungs in one step: a factor of 5
TARGET = 0.4  # the error that a step aims at, over its tolerance
PATIENCE = 30_000  # trials in which time must move by more than rounding


@kernel
def enter(program: Program, work: Work, segments: np.ndarray) -> None:
    """Begin the clock's segment."""
    clock = work.clock[0]
    for column in range(ORIGIN, segments.shape[1]):
        work.numbers[column - ORIGIN] = segments[clock.segment, column]
    run(program.instructions, program.bounds[0], program.bounds[Stage.TIME.value], work.numbers, work.registers)
    clock.origin = segments[clock.segment, ORIGIN]
    clock.length, clock.since, clock.mark = segments[clock.segment, END] - clock.origin, 0.0, 0.0
    clock.entered = True


@kernel
def set_times(program: Program, work: Work, since: Lanes, margin: float) -> None:
    """Evaluate what holds only the time. Switches see it `margin` roundings away from the segment's ends."""
    clock = work.clock[0]
    last = clock.length * (1 - 2.0**-52) if margin else clock.length
    since = if_less(last, since, last, since)
    low = min(margin * ROUNDOFF * abs(clock.origin), clock.length / 2)
    high = max(clock.length - margin * ROUNDOFF * (abs(clock.origin) + clock.length), clock.length / 2)
    store(work.registers, program.times, since)
    store(work.registers, program.times + 1, if_less(since, low, low, if_less(high, since, high, since)))
    store(work.registers, program.times + 2, since)
    run(
        program.instructions,
        program.bounds[Stage.TIME.value],
        program.bounds[Stage.STATE.value],
        work.numbers,
        work.registers,
    )


@kernel
def _predict(clock: Record, links: np.ndarray, count: int, scratch: np.ndarray) -> None:
    """Carry the last step's polynomials on, each as far as its terms still fall."""
    x = 1 + 2 * clock.step / clock.last_step * load(NODES, 0)
    previous, current = spread(1.0), x
    for k in range(1, WIDTH + 1):
        store(scratch, WIDTH * (k - 1), current - 1)
        scratch[WIDTH * WIDTH + k - 1] = current[7]
        previous, current = current, ((2 * k + 1) * x * current - k * previous) * (1 / (k + 1))
    for index in range(count):
        link = links[index]
        terms = abs(load(link.shape, 0)) * load(scratch, WIDTH * WIDTH)
        values = best = spread(link.value)
        least = math.inf
        for k in range(WIDTH - 1):
            if terms[k] + terms[k + 1] < least:
                least, best = terms[k] + terms[k + 1], values
            values += load(scratch, WIDTH * k) * link.shape[k]
        store(link.values, 0, best)


@kernel
def _glimpse(clock: Record, links: np.ndarray, share: float) -> None:
    """Note the sizes that a trial saw. No step can follow a value from zero to a share of its own size."""
    for link in links:
        size = max(highest(abs(load(link.values, 0))), abs(link.value)) if share else abs(link.value)
        if clock.early <= 0 or link.glimpse == 0:
            link.glimpse = size * (share if share else 1e-4)
    if clock.early <= 0:
        clock.early = clock.step


@kernel
def _rungs(factor: float, power: float) -> int:
    """By how many rungs the step must fall for its `power`-th power to fall by `factor`."""
    return 1 + int(min(math.log(factor) / (power * SPACING), RUNGS))


@kernel
def _survey(program: Program, work: Work) -> int:
    """Learn the scales from a trial first step. Give the rungs to fall before the dynamics are slow on it."""
    clock, links = work.clock[0], work.links
    if clock.trials == 1 and clock.outcome == Outcome.GOOD.value:
        for link in links:
            link.faint = 0.0 if link.value else 1e-16 * highest(abs(load(link.values, 0)))
    before = clock.stiffness
    clock.stiffness = stiffness(program.entries, program.wiring, links, work.groups, work.slopes)
    grows = False
    for link in links:
        grows |= link.diagonal > 1
    # A coefficient like 2/x is equally stiff on every first step, and at a tiny order no step is short enough.
    hopeless = clock.stiffness > 0.99 * before or clock.step < 1e-40 * clock.span
    if clock.stiffness > 1 and (grows or not hopeless):
        return max(_rungs(2 * clock.stiffness, clock.typical_order), 3)
    if clock.outcome == Outcome.GOOD.value:
        clock.glimpsed = True
        clock.resolution = min(max(1e-30 * clock.span, 1e-17 * abs(clock.origin)), 1e-3 * clock.step)
    return 0


@kernel
def _judge(program: Program, work: Work) -> tuple[float, int, bool]:
    """The trial's error, the rungs to fall if it is rejected, and whether a switch flips in it."""
    clock = work.clock[0]
    calming = 0
    if clock.opening and not clock.glimpsed and clock.outcome != Outcome.NOT_REAL.value:
        calming = _survey(program, work)
    node, wide = first_flip(clock, program.switches, work.truths, work.registers)
    switched = node < WIDTH and clock.outcome != Outcome.NOT_REAL.value
    if switched:
        clock.flips += 1
        if clock.early <= 0 or not clock.switch_step:
            clock.switch_step = clock.step
    if clock.outcome != Outcome.GOOD.value:
        return math.inf, max(calming, _rungs(math.e, clock.typical_order if clock.opening else 1.5)), switched
    if clock.glimpsed if clock.opening else switched:
        _glimpse(clock, work.links, 1e-2 if clock.opening else 1e-4)
    error, fall = step_error(program, work, switched), 0
    if error > 1:
        fall = _rungs(error / TARGET, clock.power if clock.opening else 3.0 if switched else 7.0)
        fall = min(fall, calming) if calming else min(fall, RUNGS if clock.opening else 12)
    if switched and wide and clock.step > clock.rtol * clock.switch_step:  # close in on it: nodes may straddle a window
        fall = _rungs(1 / NODES[max(node - 1, 0)], 1.0)
    elif clock.opening and not fall and clock.step > clock.longest_opening:
        fall = calming if calming else _rungs(clock.step / clock.longest_opening, 1.0)
    if fall:
        clock.outcome = Outcome.INACCURATE.value
    return error, fall, switched


@kernel
def _rise(clock: Record, error: float) -> int:
    """By how many rungs the next step may be longer. It follows the error's trend, as Gustafsson's controller does."""
    error = max(error, 1e-12)
    growth = math.log(TARGET / error) / WIDTH
    if clock.age > 0:
        trend = math.log(clock.step / clock.last_step) - math.log(error / clock.last_error) / WIDTH
        # Near a start the solution is a power, and steps grow with the time. Elsewhere a good trend is luck.
        most = math.log(1 + clock.step / clock.age)
        growth += min(max(trend, -0.3), most) if error > 1e-12 else most
    elif error > 1e-4:
        growth = max(growth, 2 * SPACING)
    clock.last_error = error
    return min(math.floor(growth / SPACING + 0.5), 0 if clock.setback and not clock.opening else MOST_RISE)


@kernel
def _take(program: Program, work: Work, segments: np.ndarray, record: np.ndarray) -> None:
    """Accept the trial: write it to `record`, a row for each unknown and a last one for its times."""
    clock, count = work.clock[0], program.unknowns
    for index in range(count):
        link = work.links[index]
        values = load(link.values, 0)
        values = if_less(abs(values), TINY, 0.0, values)
        if program.wiring[index].under_root and work.registers[program.wiring[index].value, 7] == 0:
            values = if_less(values, 0.0, 0.0, values) if link.value >= 0 else values
        store(record, index, values)
        store(link.shape, 0, times(TO_SHAPE, 0, values - link.value))
        store(link.series, 0, times(TO_SERIES, 0, load(link.rates, 0)))
        link.value, link.last_rate = values[7], link.rates[7]
        if abs(link.value) > link.faint:
            link.faint = 0.0
    for index in range(len(program.switches)):
        work.truths[index] = work.registers[program.switches[index].truth, 7]
    record[count, STEP_ORIGIN], record[count, SINCE], record[count, LENGTH] = clock.origin, clock.since, clock.step
    clock.since += clock.step
    end = segments[clock.segment, END]
    record[count, STEP_END] = end if clock.closing else min(clock.origin + clock.since, end)
    clock.last_step = clock.step
    clock.age += clock.step
    clock.early -= clock.step
    clock.steps += 1
    clock.opening = False
    if clock.since > clock.mark * (1 + 1e-11):
        clock.mark, clock.stalled = clock.since, 0


@entry
def march(program: Program, work: Work, memory: Memory, segments: np.ndarray, trail: np.ndarray) -> tuple[int, int]:
    """Make as many trials as `trail` has room for. Give the outcome, and how many steps were written there."""
    clock, links, groups, wiring = work.clock[0], work.links, work.groups, program.wiring
    lowest, largest = 1.0, 0.0
    for group in groups:
        if not clock.trials:
            fill_integral(group.order, group.integral)
        if group.order:
            lowest, largest = min(lowest, group.order), max(largest, group.order)
    if not clock.trials:
        for link in links:
            link.value = link.start
        clock.typical_order = math.sqrt(lowest * largest)
        clock.deepest = min(RUNGS, int((math.log(clock.span) - math.log(TINY)) / SPACING))

    taken = 0
    for _ in range(len(trail)):
        if not clock.entered:
            enter(program, work, segments)
            clock.longest_opening = segments[clock.segment, OPENING]
            if clock.longest_opening:
                clock.opening, clock.glimpsed, clock.rung, clock.stiffness = True, False, FIRST_RUNG, math.inf
                clock.age = clock.early = clock.resolution = 0.0
        clock.step, left = clock.span * math.exp(-clock.rung * SPACING), clock.length - clock.since
        clock.closing, natural = left < 1.1 * clock.step, clock.rung
        if clock.closing:
            clock.step, clock.rung = left, min(max(int(math.log(clock.span / left) / SPACING + 0.5), 0), clock.deepest)
        for group in groups:
            group.scale = clock.step**group.order
        for index in range(program.unknowns):
            link = links[index]
            # At order 1 the past is the last value, which keeps a value that has fallen to 1e-30 exact.
            store(link.past, 0, spread(link.start if groups[wiring[index].group].order < 1 else link.value))
            store(link.values, 0, spread(link.value))
        if lowest < 1:
            recall(clock, links, groups, wiring, memory)
        if clock.age > 0 and clock.outcome <= Outcome.INACCURATE.value:
            _predict(clock, links, program.unknowns, memory.scratch)
        set_times(program, work, clock.since + clock.step * load(NODES, 0), 8.0)
        clock.outcome = iterate(program, work)
        clock.trials += 1
        clock.stalled += 100 if clock.outcome == Outcome.NOT_REAL.value else 1

        error, fall, switched = _judge(program, work)
        if fall:
            if clock.rung >= clock.deepest or (clock.stalled > PATIENCE and not clock.opening):
                return clock.outcome, taken
            clock.rung, clock.setback = min(clock.rung + fall, clock.deepest), True
            continue
        if at_pole(program, work):
            return Outcome.POLE.value, taken
        rise = _rise(clock, error)
        _take(program, work, segments, trail[taken])
        taken += 1
        clock.segment += clock.closing
        if clock.segment == len(segments):
            return Outcome.GOOD.value, taken
        if lowest < 1:
            remember(clock, links, groups, wiring, memory)
        if switched:
            clock.age = clock.resolution = 0.0
        clock.entered, clock.setback = not clock.closing, False
        clock.rung = natural if clock.closing else min(max(clock.rung - rise, 0), clock.deepest)
    return Outcome.PAUSED.value, taken
