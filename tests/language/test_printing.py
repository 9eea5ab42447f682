"""What is printed reads back as the same thing."""

import math

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fracdsl
from fracdsl.language.printing import formula
from fracdsl.lowering import lower

MODEL = "a = 0.7, b = 1.9\nu' = {}\nv' = 0"
NUMBERS = st.sampled_from(["2", "0.5", "3", "1/3", "1e-3", "2.5e7", "pi", "e"])
FORMS = [
    *(f"({{}}) {sign} ({{}})" for sign in "+-*/"),
    *(f"{name}({{}})" for name in ("sin", "tanh", "abs", "exp", "sqrt", "erfc", "floor", "-")),
    *("({})^2", "({})^-1.5", "b^({})", "max({}, {})", "mod({}, b)", "({} if {} < 1 or not 0 <= t <= 2 else u)"),
]
EXPRESSIONS = st.recursive(
    st.sampled_from("abuvt") | NUMBERS,
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=12,
)


def right_side(text):
    model = fracdsl.parse(MODEL.format(text))
    return lower(model).form.rhs[0], model.spec


@settings(derandomize=True, max_examples=150, deadline=None)
@given(EXPRESSIONS)
def test_a_printed_formula_reads_back(text):
    try:
        expr, spec = right_side(text)
    except fracdsl.ModelError:
        assume(False)
    again, _ = right_side(formula(expr, spec))
    at = {"a": 0.7, "b": 1.9, "u": 0.31, "v": 1.23, "t": 0.83}
    assert spec.numeric(again)(at) == pytest.approx(spec.numeric(expr)(at), rel=1e-6, abs=1e-7, nan_ok=True)


@pytest.mark.parametrize(
    "text",
    ["a*u*v/(u + v) - (a + b)*u", "a*u*(1 - u/b)", "-u/2", "0.08*u^2", "1e-7*sqrt(u)", "a if t > 1 else 2*u/3"],
)
def test_a_formula_comes_out_as_a_person_wrote_it(text):
    assert formula(*right_side(text)) == text


TEXT = """t in [0, 2*5]  # days
k = 1/3 in [0, 9] "rate"   # kept
q = ?
control z in [0, k]
D^1.5 u = z - k*q*u
v' = u
u(0) = 10 - v(0), v(0) = 1
"""
VALUES = st.floats(-1e300, 1e300) | st.integers(-5, 5)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.dictionaries(st.sampled_from(["q", "z", "u(0)", "v(0)", "u'(0)"]), VALUES),
    st.none() | st.floats(1e-9, 1e9),
)
def test_a_printed_model_parses_back_to_itself(values, end):
    model = fracdsl.parse(TEXT).set(values).until(end)
    again = fracdsl.parse(str(model))
    assert again.values == pytest.approx(model.values, rel=0, abs=0, nan_ok=True)
    assert [e.named for e in again.spec.equations] == [e.named for e in model.spec.equations]
    assert again.interval == model.interval and str(again) == str(model) and "# kept" in str(again)
    assert [y for y in lower(again).start if not math.isnan(y)] == [y for y in lower(model).start if not math.isnan(y)]
