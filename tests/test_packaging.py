"""The wheel is built from a list of packages, which must name them all."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_package_ships():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "fracdsl").rglob("*.py")}
    assert set(listed) == found | {"fracdsl.grammar", "fracdsl.models"}
