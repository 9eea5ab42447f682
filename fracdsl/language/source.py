"""A model's text, and the places in it."""

import re
from bisect import bisect_right
from typing import Protocol

from fracdsl.diagnostics import ModelError, Place, bad_input


class Spanned(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


class Source:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self._starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", text))]
        self._lines = re.split(r"\r\n?|\n", text)

    def place(self, span: Spanned) -> Place:
        """Where a span begins, as far as the end of that line."""
        index = bisect_right(self._starts, span.start) - 1
        column, line = span.start - self._starts[index], self._lines[index]
        return Place(self.file, index + 1, column + 1, max(1, min(span.end - span.start, len(line) - column)), line)

    def indent(self, span: Spanned) -> int:
        """Of the line on which a span begins."""
        line = self.place(span).excerpt
        return len(line[: len(line) - len(line.lstrip())].expandtabs())

    def between(self, start: int, end: int) -> str:
        """A stretch of a statement on one line, without comments."""
        return " ".join(re.sub(r"#[^\r\n]*", "", self.text[start:end]).split())

    def quote(self, span: Spanned) -> str:
        """A span, short enough for a message."""
        text = self.between(span.start, span.end)
        return text if len(text) <= 60 else text[:57] + "..."

    def fault(self, span: Spanned, code: str, message: str, hint: str | None = None) -> ModelError:
        return bad_input(code, message, hint, self.place(span))

    def not_yet(self, span: Spanned, feature: str, hint: str | None = None) -> ModelError:
        return self.fault(span, "not-supported", f"{feature} are not in the language yet", hint)
