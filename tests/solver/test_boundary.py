from math import cos, exp, sin, sinh

import mpmath
import pytest
from scipy.special import erfcx

import fracdsl


def fractional_layers(order, rate, x):
    """The solution of D^order u = rate u, u(0) = u(1) = 1. Its series cancel by many digits."""
    with mpmath.workdps(150):
        a, x = mpmath.mpf(order), mpmath.mpf(x)

        def ml(b, z):
            return mpmath.fsum(z**k * mpmath.rgamma(a * k + b) for k in range(500))

        slope = (1 - ml(1, rate)) / ml(2, rate)
        return float(ml(1, rate * x**a) + slope * x * ml(2, rate * x**a))


# The text, a point, and u there.
CASES = {
    "nonlinear and fractional": ("D^1.5 u + u^2 = 2*sqrt(x)/Gamma(1.5) + (x^2 + x)^2; u(0) = 0, u(1) = 2", 0.5, 0.75),
    "two conditions on one state": ("u' = v, v' = -u; u(0) = 0, u(pi/2) = 1", 1, sin(1)),
    "a final value": ("t in [0, 1]; D^0.5 u = -u; u(1) = 1", 0, 1 / erfcx(1)),
    "a decay backwards": ("t in [0, 1]; u' = -50*u; u(1) = 1", 0, exp(50)),
    "zero backwards": ("t in [0, 1]; u' = -50*u; u(1) = 0", 0, 0),
    "a clamped beam": ("u'''' = 1; u(0) = 0, u'(0) = 0, u(1) = 0, u'(1) = 0", 0.5, 1 / 384),
    "huge units": ("u'' = -1e30; u(0) = 0, u(1000) = 0", 500, 1.25e35),
    "near an eigenvalue": ("u'' = -u; u(0) = 0, u(3.14) = 1", 0.5, sin(0.5) / sin(3.14)),
    "Bratu's lower branch": ("u'' = -exp(u); u(0) = 0, u(1) = 0", 0.5, 0.1405392144004718),
    "Troesch": ("u'' = 10*sinh(10*u); u(0) = 0, u(1) = 1", 0.5, 0.00265902049035),
    "Blasius": ("u''' + u*u''/2 = 0; u(0) = 0, u'(0) = 0, u'(15) = 1", 15, 15 - 1.7207876575205),
    "a catalyst pellet": ("u'' + 2/x*u' = 2500*u; u'(0) = 0, u(1) = 1", 0.9, sinh(45) / sinh(50) / 0.9),
    "two layers": ("1e-6*u'' = u; u(0) = 1, u(1) = 1", 0.999, exp(-1)),
    "a layer at the left": ("1e-5*u'' + u' = 0; u(0) = 0, u(1) = 1", 1e-5, 1 - exp(-1)),
    "a layer at the right": ("1e-4*u'' = u' - 1; u(0) = 0, u(1) = 0", 0.9999, 0.9999 - exp(-1)),
    "a layer at a jump": ("1e-4*u'' = u - (1 if x > 0.5 else 0); u(0) = 0, u(1) = 1", 0.49, exp(-1) / 2),
    "layers of fourth order": (
        "u'''' = -4*40^4*u; u(0) = 1, u'(0) = 0, u(1) = 0, u'(1) = 0", 0.02, exp(-0.8) * (cos(0.8) + sin(0.8)),
    ),
    "a thin fractional layer": ("D^1.5 u/100 = u' - 1; u(0) = 0, u(1) = 0", 0.9999, 0.9999 - exp(-1)),
    "a layer at order 1.05": ("D^1.05 u = 100*u; u(0) = 1, u(1) = 1", 0.5, fractional_layers(1.05, 100, 0.5)),
    "fractional layers": ("D^1.5 u = 1000*u; u(0) = 1, u(1) = 1", 0.99, fractional_layers(1.5, 1000, 0.99)),
}  # fmt: skip


@pytest.mark.parametrize(("text", "point", "expected"), CASES.values(), ids=CASES)
def test_known_value(text, point, expected):
    assert fracdsl.solve(fracdsl.parse(text), at=[point]).values["u"][0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("u'' = -10*exp(u); u(0) = 0, u(1) = 0", "no-solution"),
        ("u'' = -u; u(0) = 0, u(pi) = 1", "no-solution"),
        ("u'' = -u; u(0) = 0, u(pi) = 0", "not-unique"),
        ("u'' = -4*u + 4; u(0) = 1, u(pi) = 1", "not-unique"),
        ("u'' = -4*u + 4; u(0) = 0, u(pi) = 0", "not-unique"),
        ("D^4 u = u; u(0) = 0, u''(0) = 0, u(pi) = 0, u''(pi) = 0", "not-unique"),
        ("u'' = 0; u'(0) = 1, u'(1) = 1", "not-unique"),
    ],
)
def test_no_solution_is_invented(text, code):
    with pytest.raises(fracdsl.ComputationError, match=code):
        fracdsl.solve(fracdsl.parse(text))


def test_the_start_value_that_was_found_is_shown():
    assert "u'(0) = 2" in str(fracdsl.solve(fracdsl.parse("u'' = 0; u(0) = 1, u(1) = 3")))
