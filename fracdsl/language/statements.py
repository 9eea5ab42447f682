"""Cuts a file's tokens into statements, by the rules for line breaks, commas and indentation."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from fracdsl.language.source import Source
from fracdsl.language.syntax import CLOSING, OPENING, Node, tokens

OPERATORS = {"PLUS", "MINUS", "TIMES", "OVER", "_POWER", "COMPARE", "EQUALS", "IF", "ELSE", "AND", "OR", "NOT"}
_LEADING = {"PLUS", "MINUS", "TIMES", "OVER", "EQUALS", "IF", "ELSE"}
KEYWORDS = {"model": "_MODEL", "infected": "_INFECTED", "control": "_CONTROL", "exact": "_EXACT"}
GOALS = ("minimize", "maximize")


class _Statement:
    """The tokens so far of a statement that may go on."""

    def __init__(self) -> None:
        self.tokens: list[Node] = []
        self.depth = 0
        self.has_equals = False

    def add(self, token: Node) -> None:
        self.tokens.append(token)
        self.depth = _deeper(self.depth, token)
        self.has_equals |= token.kind == "EQUALS"

    @property
    def lists_names(self) -> bool:
        return _keyword(self.tokens) == "_INFECTED"

    def ends_at(self, token: Node, source: Source) -> bool:
        if token.kind == "COMMA":
            return not (self.depth or self.lists_names or is_decimal_comma(token, source))
        return token.kind == "SEMICOLON" and not self.depth

    def goes_on_with(self, line: Sequence[Node], source: Source) -> bool:
        if self.lists_names:
            return self.tokens[-1].kind == "COMMA" and all(token.kind in ("NAME", "COMMA") for token in line)
        hanging = line[0].kind in _LEADING and source.indent(line[0]) > source.indent(self.tokens[0])
        if not (self.depth or self.tokens[-1].kind in OPERATORS or hanging) or _keyword(line):
            return False
        if line[0].text in GOALS and line[1:] and line[1].kind == "NAME":
            return False
        depth = self.depth
        for token in line:
            if token.kind in ("EQUALS", "IN") and depth:
                return False
            if token.kind == "EQUALS":
                return not self.has_equals
            if token.kind in ("COMMA", "SEMICOLON") and not depth:
                break
            depth = _deeper(depth, token)
        return True

    def tagged(self) -> list[Node]:
        first = self.tokens[0]
        is_goal = first.kind == "NAME" and first.text in GOALS and not self.has_equals
        return [first._replace(kind="GOAL" if is_goal else _keyword(self.tokens) or first.kind), *self.tokens[1:]]


def cut(source: Source) -> Iterator[list[Node]]:
    current = _Statement()
    for is_break, group in groupby(tokens(source.text), lambda token: token.kind == "BREAK"):
        if is_break:
            continue
        line = list(group)
        if current.tokens and not current.goes_on_with(line, source):
            yield current.tagged()
            current = _Statement()
        for token in line:
            if not current.ends_at(token, source):
                current.add(token)
            elif current.tokens:
                yield current.tagged()
                current = _Statement()
    if current.tokens:
        yield current.tagged()


def is_decimal_comma(token: Node, source: Source) -> bool:
    around = source.text[max(token.start - 1, 0) : token.end + 1]
    return token.kind == "COMMA" and len(around) == 3 and around[0].isdecimal() and around[2].isdecimal()


def _keyword(line: Sequence[Node]) -> str | None:
    return KEYWORDS.get(line[0].text) if len(line) > 1 and line[0].kind == line[1].kind == "NAME" else None


def _deeper(depth: int, token: Node) -> int:
    return max(0, depth + (token.kind in OPENING) - (token.kind in CLOSING))
