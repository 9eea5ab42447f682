import json
import math
import signal

import numpy as np
import pytest
from scipy.interpolate import PPoly
from scipy.special import erfcx

import fracdsl
from fracdsl.cli import run

SIR = fracdsl.parse(
    "t in [0, 100]; N = S + I + R; D^0.8 S = -S*I/N/2; D^0.8 I = S*I/N/2 - I/10; D^0.8 R = I/10\n"
    "S(0) = 0.99, I(0) = 0.01, R(0) = 0"
)


def test_any_points_in_any_order():
    solution = fracdsl.solve(fracdsl.parse("t in [0, 10]; D^0.5 y = -2*y; y(0) = 1"), rtol=1e-12)
    points = np.array([10, 0, 1e-30, 0.37, *solution.edges])
    assert solution(points)[:, 0] == pytest.approx(erfcx(2 * np.sqrt(points)), abs=2e-12)
    assert solution(0)[0, 0] == 1
    for outside in 10.1, math.nan:
        with pytest.raises(fracdsl.ModelError, match="outside"):
            solution([1, outside])


def test_where_to_report_changes_nothing():
    assert (
        fracdsl.solve(SIR, at=[50, 10]).values["I"].tolist()
        == fracdsl.solve(SIR, points=11).values["I"][[5, 1]].tolist()
    )


def test_lower_derivatives_and_the_error_against_exact():
    solution = fracdsl.solve(fracdsl.load("bagley_torvik"))
    assert solution.unknowns([0.5])[0] == pytest.approx([1.5, 1, 0], abs=1e-13)
    assert solution.error["u"] < 1e-13


@pytest.mark.parametrize(("options", "error"), [({}, 1e-8), ({"method": "pece", "steps": 2000}, 1e-3)])
def test_a_schedule_is_clipped_and_may_jump(options, error):
    model = fracdsl.parse("t in [0, 4]; control z in [0, 1]; w = 2*z; D^0.5 y = z; y(0) = 0")
    schedule = {"z": PPoly(np.array([[1.0, 0], [0, 0.25]]), [0, 2, 4])}
    solution = fracdsl.solve(model, schedule=schedule, **options)
    exact = (4**1.5 - 3**1.5) / math.gamma(2.5) - 0.75 * 2**0.5 / math.gamma(1.5)
    assert solution(4)[0, 0] == pytest.approx(exact, rel=error)
    assert solution.outputs([0.5, 1.5, 3])["w"].tolist() == [1, 2, 0.5]


def test_a_signal_is_served_during_a_long_solve():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = fracdsl.parse("t in [0, 1e9]; y'' = -y; y(0) = 1, y'(0) = 0")
    fracdsl.solve(model, until=1)
    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            fracdsl.solve(model)
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_table_figure_and_json(tmp_path, capsys):
    (source := tmp_path / "sir.frac").write_text(str(SIR))
    table, figure = tmp_path / "sir.csv", tmp_path / "sir.png"
    assert run(["solve", str(source), "--at", "10,50", "-o", str(table), "--plot", str(figure), "--json"]) == 0
    written = np.genfromtxt(table, delimiter=",", names=True)
    assert written["I"] == pytest.approx([0.18972881798364322, 0.2081402828226954], abs=1e-9)
    assert written["N"] == pytest.approx([1, 1], abs=1e-13)
    assert json.loads(capsys.readouterr().out)["values"]["I"] == written["I"].tolist()
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_states_of_unlike_size_get_a_panel_each():
    assert len(fracdsl.solve(SIR).plot().axes) == 1
    axes = fracdsl.solve(fracdsl.load("alzheimer")).plot().axes
    assert len(axes) == 5
    assert all(panel.get_xlabel() and panel.get_ylabel() for panel in axes)
