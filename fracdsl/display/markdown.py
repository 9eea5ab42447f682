"""The document as Markdown, with formulas between dollar signs."""

import re
from collections.abc import Sequence
from itertools import groupby

from fracdsl.display import document, html
from fracdsl.display.document import Block, Code, Math, Section, Verdict, Words, inlines, printable
from fracdsl.display.figures import Gallery
from fracdsl.display.latex import WIDTH, aligned
from fracdsl.display.notation import FIGURE
from fracdsl.display.shells import filled
from fracdsl.display.typeset import Piece, joined, typeset, typeset_matrix


def page(title: str, sections: Sequence[Section], gallery: Gallery) -> str:
    return filled(
        "notes.md", title=_text(title), sections=[(_text(s.title), _blocks(s.blocks, gallery)) for s in sections]
    )


def _text(text: str) -> str:
    # Entities, since not every dialect honours a backslash before these.
    escaped = re.sub(r"[\\`*_\[\]|#$~]", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _words(words: Words) -> str:
    return "".join(map(_inline, inlines(words)))


def _inline(part: document.Inline) -> str:
    if isinstance(part, Math) and (pieces := typeset(part.source, FIGURE, inline=True)):
        return "$" + joined(pieces).markup.replace("|", r"\vert ").strip() + "$"
    text = document.plain(part)
    return f"`{text}`" if isinstance(part, Code | Math) and re.fullmatch(r"[^`|<]+", printable(text)) else _text(text)


def _blocks(blocks: Sequence[Block], gallery: Gallery) -> str:
    groups = groupby(blocks, lambda block: isinstance(block, Verdict))
    return "\n\n".join(("\n" if listed else "\n\n").join(_block(b, gallery) for b in group) for listed, group in groups)


def _block(block: Block, gallery: Gallery) -> str:
    match block:
        case document.Paragraph(words):
            return _words(words)
        case Verdict(subject, finding):
            return f"- {_words(subject)}: **{_words(finding)}**{_words(block.sequel)}"
        case document.Equations(lines):
            laid_out = [typeset(line.source, FIGURE, WIDTH - 16) for line in lines]
            return "\n\n".join(map(_inline, lines)) if None in laid_out else _display(list(filter(None, laid_out)))
        case document.Matrix():
            return _display(typeset_matrix(block, FIGURE, WIDTH - 4))
        case document.Table(header, rows):
            rule = ["---:" if numeric else "---" for numeric in block.numeric_columns()]
            cells = [map(_words, header), rule, *(map(_words, row) for row in rows)]
            return "\n".join(f"| {' | '.join(row)} |" for row in cells)
        case document.Listing(text):
            return html.preformatted(text)  # a fence or an indent is no code block in every dialect
        case document.Picture(draw, caption):
            return f"![{_text(document.plain(caption))}]({gallery.add(draw(), 'png')})\n\n{_words(caption)}"


def _display(lines: Sequence[Sequence[Piece]]) -> str:
    return f"$$\n\\begin{{aligned}}\n{aligned(lines, WIDTH)}\n\\end{{aligned}}\n$$" if lines else ""
