"""Users' files: read within a limit, and written whole or not at all, never over an input."""

import csv
import io
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fracdsl.diagnostics import Place, bad_input

if TYPE_CHECKING:
    import numpy as np

FileName = str | os.PathLike[str]
Columns = Mapping[str, "Sequence[Any] | np.ndarray"]

_CHUNK = 10_000  # rows


def read_bytes(path: FileName, megabytes: int) -> bytes:
    place = Place(str(path))
    try:
        with open(path, "rb") as file:
            content = file.read(megabytes * 2**20 + 1)
    except OSError as fault:
        raise bad_input("unreadable-file", f"cannot read {path}: {fault.strerror}", place=place) from None
    if len(content) > megabytes * 2**20:
        raise bad_input("limit", f"{path} is larger than the limit of {megabytes} MB", place=place)
    return content


def decode(content: bytes, path: FileName) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:  # UTF-16 without a mark is valid UTF-8, but no text
        hint = "save it again with the encoding UTF-8"
        raise bad_input(
            "not-utf8", f"{path} is not UTF-8 text" + ": it holds zero bytes" * bool(text), hint, Place(str(path))
        )
    return text


def check_target(path: FileName, inputs: Iterable[object] = ()) -> None:
    """Refuse a path that cannot be written, or that is among the inputs. Call it before long work."""
    target = Path(os.path.realpath(path))
    sources = [source for source in inputs if isinstance(source, str | os.PathLike) and os.path.exists(source)]
    if os.path.exists(target) and any(map(target.samefile, sources)):
        raise bad_input("bad-output", f"{path} is an input, and would be overwritten", "choose another name")
    if os.path.exists(target) and not target.is_file():
        raise bad_input("bad-output", f"cannot write {path}: it is no ordinary file")
    if not os.path.isdir(target.parent):
        raise bad_input("bad-output", f"cannot write {path}: its folder does not exist")


def check_targets(paths: Sequence[FileName], inputs: Sequence[object]) -> None:
    for index, path in enumerate(paths):
        check_target(path, inputs)
        if os.path.realpath(path) in map(os.path.realpath, paths[:index]):
            raise bad_input("bad-output", f"{path} is named for two outputs")


def write_whole(path: FileName, content: str | bytes | Iterable[str], inputs: Iterable[object] = ()) -> None:
    check_target(path, inputs)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".fracdsl-{os.getpid()}.part")
    try:
        with open(draft, "wb") as file:
            parts = [content] if isinstance(content, str | bytes) else content
            file.writelines(part.encode() if isinstance(part, str) else part for part in parts)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as fault:
        raise bad_input("bad-output", f"cannot write {path}: {fault.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def csv_chunks(columns: Columns) -> Iterator[str]:
    """A table with all digits kept, and an empty cell for what is missing. In parts: it may be very long."""
    yield _csv_lines([map(_cell, columns)])
    for first in range(0, max(map(len, columns.values())), _CHUNK):
        cells = (_cells(column[first : first + _CHUNK]) for column in columns.values())
        yield _csv_lines(zip(*cells, strict=True))


def _csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _cells(column: Any) -> Iterable[Any]:
    if not hasattr(column, "tolist"):
        return map(_cell, column)
    is_plain = column.dtype.kind == "f" and (abs(column) < math.inf).all()
    return column.tolist() if is_plain else map(_cell, column.tolist())


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        # A spreadsheet would run such a text as a formula.
        return "'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else ""
    return value
