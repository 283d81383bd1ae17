"""`replay --keystrokes`: measures how many keys a user saves by taking suggestions."""

import time
from array import array
from typing import Any

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.predictor import Predictor
from foreword.protocol.api import SUGGEST_CONTEXT


class Typist:
    """A simulated user who sees `k` suggestions before each character and takes the right one.

    Taking it, as soon as it shows, costs one key and adds the space or line end that follows. Every
    other character costs one. Case and the kind of apostrophe are ignored.
    """

    def __init__(self, predictor: Predictor, k: int) -> None:
        self._predictor, self._k = predictor, k
        self._characters = self._saved = self._words = self._top_1 = self._top_k = 0
        self._seconds = {"boundary": array("f"), "within_word": array("f")}

    def type(self, line: str) -> None:
        """Type a line, which must end in a newline, and count the keys saved."""
        self._saved += sum(
            self._type_word(line, *piece.span())
            for piece in words.PIECE.finditer(line)
            if words.is_word(piece[0])
        )
        self._characters += len(line)

    def _type_word(self, line: str, start: int, end: int) -> int:
        """Type `line[start:end]` until it is suggested, and return the number of keys saved."""
        wanted, first = words.key(line[start:end]), max(start - SUGGEST_CONTEXT, 0)
        self._words += 1
        for at in range(start, end):
            began = time.perf_counter()
            found = self._predictor.suggest(typed := line[first:at], self._k)
            elapsed = time.perf_counter() - began
            self._seconds["boundary" if at == start else "within_word"].append(elapsed)
            shown = [
                words.key((typed[: each.start] + each.text)[start - first :]) for each in found
            ]
            if at == start:
                self._top_1 += shown[:1] == [wanted]
                self._top_k += wanted in shown
            if wanted in shown:
                return end + (line[end] in " \n") - at - 1
        return 0

    def figures(self) -> dict[str, Any]:
        """Return the results for `--json`. A rate is None where there was nothing to count."""
        latency = {
            name: {
                f"p{p}": 1000 * float(np.percentile(times, p)) if times else None for p in (50, 99)
            }
            for name, times in self._seconds.items()
        }
        return {
            "k": self._k,
            "words": self._words,
            "characters": self._characters,
            "keys": self._characters - self._saved,
            "savings": self._saved / self._characters if self._characters else None,
            "top_1": self._top_1 / self._words if self._words else None,
            "top_k": self._top_k / self._words if self._words else None,
            "latency_ms": latency,
        }


def table(result: dict[str, Any]) -> str:
    if not result["words"]:
        return "No words were typed."
    notice = "Interrupted. These figures are for the text typed so far."
    lines = [notice, ""] if result["interrupted"] else []
    lines += [
        f"keystrokes saved  {result['savings']:7.2%}  "
        f"({result['keys']:,} keys for {result['characters']:,} characters)",
        f"next word first   {result['top_1']:7.2%}  (of {result['words']:,} words)",
        f"next word in {result['k']:<5}{result['top_k']:7.2%}",
    ]
    for name, label in ("boundary", "at a new word"), ("within_word", "within a word"):
        if (times := result["latency_ms"][name])["p50"] is not None:
            lines.append(
                f"{label:<18}{times['p50']:.2f} ms, and {times['p99']:.2f} at the 99th percentile"
            )
    return "\n".join(lines)
