"""The blocks that results describe themselves with. A plain `str` is always shown as text, never as markup."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Math:
    """A formula in the .frac language, to be typeset. Parts may be chained by `=`, `<=` and the like, or by commas."""

    source: str


@dataclass(frozen=True)
class Code:
    """A command, an option or a file's name."""

    text: str


Inline = str | Math | Code | float | int | None  # a float is shown to six digits; None or NaN as a dash
Words = Inline | tuple[Inline, ...]
Tone = Literal["good", "bad", "open", "plain"]


@dataclass(frozen=True)
class Paragraph:
    words: Words


@dataclass(frozen=True)
class Verdict:
    """A finding, such as ("Positivity", "proved", "good", reason). Neighbouring verdicts are set as one list."""

    subject: Words
    finding: Words
    tone: Tone = "plain"
    reason: Words = ""


@dataclass(frozen=True)
class Equations:
    """Displayed formulas, one on each line. Long ones are broken."""

    lines: Sequence[Math]


@dataclass(frozen=True)
class Matrix:
    """A matrix of formulas. One that is too wide is shown as a list of its non-zero entries."""

    name: str
    rows: Sequence[Sequence[Math]]


@dataclass(frozen=True)
class Table:
    header: Sequence[Words]
    rows: Sequence[Sequence[Words]]


@dataclass(frozen=True)
class Listing:
    """Lines of a file, as they are."""

    text: str


@dataclass(frozen=True)
class Picture:
    """A figure, drawn only by the renderings that show one; the terminal does not."""

    draw: Callable[[], "Figure"]
    caption: Words


Block = Paragraph | Verdict | Equations | Matrix | Table | Listing | Picture


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def plain(words: Words) -> str:
    """The words as one string, with formulas in the .frac language: for JSON and messages."""
    if isinstance(words, tuple):
        return "".join(map(plain, words))
    if isinstance(words, Math):
        return words.source
    if isinstance(words, Code):
        return words.text
    if words is None or words != words:
        return "–"
    return digits(words) if isinstance(words, float) else str(words)


def digits(value: float, count: int = 6) -> str:
    """A number to `count` significant digits, as the .frac language writes it: 2.5e-7."""
    mantissa, _, exponent = f"{value + 0.0:.{count}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def sampled_table(header: Sequence[Words], columns: Sequence[Sequence[float]], most: int = 11) -> Table:
    """A short table of long columns: at most `most` evenly spread rows, or all where there are only a few more."""
    count = len(columns[0])
    rows = range(count) if count <= 2 * most else [round(k * (count - 1) / (most - 1)) for k in range(most)]
    return Table(header, [[float(column[row]) for column in columns] for row in rows])
