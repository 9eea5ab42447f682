import pytest

SATURATED = "D^0.9 S = 10 - S/50 - S*I/(1000 + 100*I); D^0.9 I = S*I/(1000 + 100*I) - 0.12*I; infected I"
COMPETITION = "c = 0.8; D^0.9 x = x*(1 - x - y/2); D^0.9 y = 0.7*y*(1 - y - c*x)"
NEURONS = "D^0.9 x = 0.5*tanh(x) - 0.2*tanh(y) - x; D^0.6 y = 0.3*tanh(x) + 1 - y"


def stable(found):
    return [e for e in found.equilibria if e.feasible and e.stability == "stable"]


@pytest.mark.parametrize(
    ("source", "values"),
    [
        *((name, {}) for name in ("seir", "sirs", "powers", "vector_host", "ross_macdonald", "two_strain", "dengue")),
        *((name, {}) for name in ("hiv", "cholera", "holling", "chemostat", "enzyme", "gompertz")),
        ("seir", {"beta": 0.0001}),
        ("sirs", {"beta": 0.001}),
        ("vector_host", {"beta_s": 0.02}),
        ("ross_macdonald", {"m": 0.2}),
        ("staged", {"beta1": 0.1, "beta2": 0.05}),
        ("media", {"beta": 0.0001}),
        ("hiv_logistic", {"N": 50}),
        ("chemostat", {"D": 0.7}),
        ("lorenz", {"rho": 0.5}),
        (SATURATED, {}),
        (COMPETITION, {}),
        (COMPETITION, {"c": 1.5}),
        (NEURONS, {}),
        ("2*D^0.9 u + D^0.4 u + 3*u = 6", {}),
    ],
)
def test_textbook_cases_are_proved(analysis, source, values):
    (found,) = stable(analysis(source, **values))
    assert found.global_stability.proved


@pytest.mark.parametrize("name", ["siv", "lorenz", "tumour", "duffing"])
def test_two_stable_equilibria_disprove_it(analysis, name):
    assert len(stable(analysis(name))) == 2
    assert {e.global_stability.verdict for e in analysis(name).equilibria} == {"disproved"}


@pytest.mark.parametrize(
    "text",
    [
        "x' = x - x*y; y' = x*y - y",  # Volterra's function is level on its cycles
        "x' = y; y' = -x - (1 - x^2)*y",  # an unstable cycle surrounds the origin
        "x' = x*y - x; y' = -y; x(0) = 1, y(0) = 1; z' = z^2*x - z",  # z can blow up
    ],
)
def test_what_is_false_is_not_proved(analysis, text):
    assert not any(e.global_stability.proved for e in analysis(text).equilibria)


def test_the_function_is_shown(analysis):
    assert "L = v(S, 273) + v(E, 34.619) + 1.05·v(I, 53.2601)" in str(analysis("seir"))


def test_lasalle_is_flagged_below_order_one_only(analysis):
    reasons = [stable(analysis("hiv", **order))[0].global_stability.payload()["reason"] for order in ({}, {"alpha": 1})]
    assert ["no agreed proof" in reason for reason in reasons] == [True, False]
