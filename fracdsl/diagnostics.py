"""All that a user is told about a fault: one value type, and the two exceptions that carry it."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Place:
    """A stretch of one line of a user's file. Lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int | None = None
    length: int = 1
    excerpt: str = ""

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)


@dataclass(frozen=True)
class Diagnostic:
    severity: Literal["error", "warning"]
    code: str
    message: str
    hint: str | None = None
    place: Place | None = None

    def to_dict(self) -> dict[str, str | int | None]:
        where = {key: getattr(self.place, key, None) for key in ("file", "line", "column")}
        return {"severity": self.severity, "code": self.code, "message": self.message, **where, "hint": self.hint}

    def __str__(self) -> str:
        where = f"{self.place}: " if self.place else ""
        hint = f" ({self.hint})" if self.hint else ""
        return f"{where}{self.severity}[{self.code}]: {self.message}{hint}"


class FracdslError(Exception):
    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ModelError(FracdslError, ValueError):
    """Bad input: a model, a data file or an option. The command line ends with status 2."""


class ComputationError(FracdslError, ArithmeticError):
    """The input was fine, and the computation failed. The command line ends with status 1."""


def error(code: str, message: str, hint: str | None = None, place: Place | None = None) -> Diagnostic:
    return Diagnostic("error", code, message, hint, place)


def warning(code: str, message: str, hint: str | None = None, place: Place | None = None) -> Diagnostic:
    return Diagnostic("warning", code, message, hint, place)


def bad_input(code: str, message: str, hint: str | None = None, place: Place | None = None) -> ModelError:
    return ModelError([error(code, message, hint, place)])


def failure(code: str, message: str, hint: str | None = None, place: Place | None = None) -> ComputationError:
    return ComputationError([error(code, message, hint, place)])


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that names the known name nearest to a mistyped one, if any is near."""
    by_fold = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_fold, n=1)
    return f"did you mean '{by_fold[nearest[0]]}'?" if nearest else None


def listing(names: Iterable[object], most: int = 12) -> str:
    """'a, b and c', cut short where there are too many to read."""
    words = [str(name) for name in names]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
