"""A claim with its verdict."""

from dataclasses import dataclass
from typing import Any, Literal

from fracdsl.display.document import Block, Words, plain

Judgement = Literal["proved", "disproved", "unknown"]


@dataclass(frozen=True)
class Finding:
    verdict: Judgement
    reason: Words
    proof: tuple[Block, ...] = ()  # what a reader needs to check it

    @property
    def proved(self) -> bool:
        return self.verdict == "proved"

    def payload(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "reason": plain(self.reason)}


OUT_OF_TIME = Finding("unknown", "the symbolic work would take too long")
