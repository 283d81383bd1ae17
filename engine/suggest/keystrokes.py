"""`replay --keystrokes`: how many keys a typist saves by taking suggestions."""

import time
from array import array
from typing import Any

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.predictor import Predictor
from foreword.protocol.api import SUGGEST_CONTEXT


class Typist:
    """Sees `k` suggestions before each character of a word, and takes the word as soon as it shows.

    That costs one key, and adds the space or line end that follows. Every other character costs
    one. Case and the kind of apostrophe are ignored.
    """

    def __init__(self, predictor: Predictor, k: int) -> None:
        self._predictor, self._k = predictor, k
        self._characters = self._saved = self._words = self._first = self._shown = 0
        self._seconds = {"boundary": array("f"), "within_word": array("f")}

    def type(self, line: str) -> None:
        """It ends in a newline."""
        saved = sum(
            self._word(line, *piece.span())
            for piece in words.PIECE.finditer(line)
            if words.is_word(piece[0])
        )
        self._saved += saved
        self._characters += len(line)

    def _word(self, line: str, start: int, end: int) -> int:
        """The keys that are saved."""
        wanted, first = words.key(line[start:end]), max(start - SUGGEST_CONTEXT, 0)
        self._words += 1
        for at in range(start, end):
            began = time.perf_counter()
            found = self._predictor.suggest(typed := line[first:at], self._k)
            self._seconds["boundary" if at == start else "within_word"].append(
                time.perf_counter() - began
            )
            shown = [
                words.key((typed[: each.start] + each.text)[start - first :]) for each in found
            ]
            if at == start:
                self._first += shown[:1] == [wanted]
                self._shown += wanted in shown
            if wanted in shown:
                return end + (line[end] in " \n") - at - 1
        return 0

    def figures(self) -> dict[str, Any]:
        """The `--json` form. A rate is None where there was nothing to count."""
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
            "top_1": self._first / self._words if self._words else None,
            "top_k": self._shown / self._words if self._words else None,
            "latency_ms": latency,
        }


def table(result: dict[str, Any]) -> str:
    if not result["words"]:
        return "No words were typed."
    lines = ["Interrupted. These figures are for the text typed so far.", ""] * result[
        "interrupted"
    ]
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
