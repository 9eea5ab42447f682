"""The document as HTML with MathML: one file that works offline, with no script."""

import base64
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from fracdsl.diagnostics import Diagnostic
from fracdsl.display import document
from fracdsl.display.document import Block, Code, Math, Section, Verdict, Words, inlines, printable
from fracdsl.display.figures import figure_bytes
from fracdsl.display.notation import MATHML
from fracdsl.display.shells import filled
from fracdsl.display.typeset import Piece, joined, typeset, typeset_matrix

# In characters. Browsers do not break formulas, so a long one is laid out for each kind of screen.
_WIDE, _NARROW = 72, 32
_NARROW_TABLE = 50
_SHORT = 24  # a formula in a sentence that is never broken


def page(title: str, sections: Sequence[Section]) -> str:
    return filled("page.html", title=_text(title), sections=[(_text(s.title), _blocks(s.blocks)) for s in sections])


def fragment(sections: Sequence[Section], diagnostics: Sequence[Diagnostic]) -> str:
    """For a notebook."""
    notes = [Section("", document.diagnostic_blocks(diagnostics))] if diagnostics else []
    return filled("fragment.html", sections=[(_text(s.title), _blocks(s.blocks)) for s in (*sections, *notes)])


def preformatted(text: str) -> str:
    return "<pre>" + "\n".join(map(_text, text.splitlines())) + "</pre>"


def _text(text: str) -> str:
    return escape(printable(text))


def _words(words: Words) -> str:
    return "".join(map(_inline, inlines(words)))


def _inline(part: document.Inline) -> str:
    shown = document.as_math(part)
    if isinstance(shown, Math) and (pieces := typeset(shown.source, MATHML, _NARROW - 6, inline=True)):
        whole = joined(pieces)
        return "<wbr>".join(f"<math>{piece.markup}</math>" for piece in (pieces if whole.width > _SHORT else [whole]))
    text = _text(document.plain(part))
    return f"<code>{text}</code>" if isinstance(shown, Code | Math) else text


def _blocks(blocks: Sequence[Block]) -> str:
    parts = []
    for is_verdict, group in groupby(blocks, lambda block: isinstance(block, Verdict)):
        inner = "\n".join(map(_block, group))
        parts.append(f"<dl>\n{inner}\n</dl>" if is_verdict else inner)
    return "\n".join(parts)


def _block(block: Block) -> str:
    match block:
        case document.Paragraph(words):
            return f"<p>{_words(words)}</p>"
        case Verdict(subject, finding, tone):
            because = _words(block.sequel)
            return f"<dt>{_words(subject)}</dt><dd><strong class={tone}>{_words(finding)}</strong>{because}</dd>"
        case document.Equations(lines):
            return f"<div class=equations>{''.join(map(_equation, lines))}</div>"
        case document.Matrix():
            wide, narrow = ("".join(map(_line, typeset_matrix(block, MATHML, width))) for width in (_WIDE, _NARROW))
            return f"<div class=equations>{_for_screens(wide, narrow)}</div>"
        case document.Table():
            parts = document.narrowed(block, _NARROW_TABLE)
            return _for_screens(_table(block), "".join(map(_table, parts)))
        case document.Listing(text):
            return preformatted(text)
        case document.Picture(draw, caption):
            image = base64.b64encode(figure_bytes(draw(), "svg")).decode()
            tag = f'<img alt="{_text(document.plain(caption))}" src="data:image/svg+xml;base64,{image}">'
            return f"<figure><div>{tag}</div><figcaption>{_words(caption)}</figcaption></figure>"


def _equation(math: Math) -> str:
    wide, narrow = (typeset(math.source, MATHML, width) for width in (_WIDE, _NARROW))
    return _for_screens(_line(wide), _line(narrow)) if wide and narrow else f"<div class=line>{_inline(math)}</div>"


def _line(pieces: Sequence[Piece]) -> str:
    return f"<div class=line>{'<wbr>'.join(f'<math displaystyle=true>{piece.markup}</math>' for piece in pieces)}</div>"


def _for_screens(wide: str, narrow: str) -> str:
    return wide if wide == narrow else f"<div class=wide>{wide}</div><div class=narrow>{narrow}</div>"


def _table(table: document.Table) -> str:
    return f"<div class=table><table>\n{''.join(_rows(table))}</table></div>"


def _rows(table: document.Table) -> Iterator[str]:
    kinds = [" class=number" * numeric for numeric in table.numeric_columns()]
    for tag, row in (("th", table.header), *(("td", row) for row in table.rows)):
        cells = (f"<{tag}{kind}>{_words(cell)}</{tag}>" for kind, cell in zip(kinds, row, strict=True))
        yield f"<tr>{''.join(cells)}</tr>\n"
