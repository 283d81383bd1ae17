"""Formats results as a table, and per-token scores as JSON lines or the protocol's columns."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from foreword.engine.core.scored import Scored
from foreword.engine.text.reader import printable


def table(result: dict[str, Any]) -> str:
    """Format a `--json` result as a table: of the training text, if scoring had not begun."""
    figures, lines = result, []
    if result["interrupted"]:
        if not result["tokens"] and result["train"]:
            figures = result["train"]
        text = "text" if figures is result else "training text"
        lines += [f"Interrupted. These figures are for the {text} read so far.", ""]
    if not figures["tokens"]:
        return "Interrupted before the first token was scored."

    lines += expert_rows(figures)
    lines.append(
        f"\n{figures['tokens']:,} tokens, {figures['bytes']:,} bytes, "
        f"{figures['unknown_rate']:.2%} unknown words, "
        f"{result['tokens_per_second']:,.0f} tokens/s on {result['device']}"
    )
    return "\n".join([*lines, *device_lines(result)])


def device_lines(result: dict[str, Any]) -> list[str]:
    """Say why `--device auto` chose the CPU, if it did."""
    reason = result["device_reason"]
    return [f"No GPU was used: {printable(reason)}."] if reason else []


def expert_rows(figures: dict[str, Any]) -> Iterator[str]:
    wide = max(8, *(len(name) + 1 for name in figures["experts"]))
    yield f"{'expert':<{wide}}{'perplexity':>13}{'bits/word':>11}{'bits/byte':>11}{'weight':>8}"
    for name, row in [*figures["experts"].items(), ("mixture", figures | {"weight": 1})]:
        perplexity = format(row["perplexity"], ".3f" if row["perplexity"] < 1e8 else ".3e")
        per_byte = "-" if row["bits_per_byte"] is None else format(row["bits_per_byte"], ".3f")
        yield (
            f"{name:<{wide}}{perplexity:>13}{row['bits_per_word']:>11.3f}"
            f"{per_byte:>11}{row['weight']:>8.3f}"
        )


def score_lines(scored: Scored, shown: Sequence[str], experts: Sequence[str]) -> Iterator[str]:
    """Yield a JSON line per token, in ASCII so that no token can end a line or drive a terminal."""
    columns = scored.mixture.tolist(), scored.unknown.tolist(), _listed(scored.experts)
    for token, logprob, unknown, each in zip(shown, *columns, strict=True):
        named = dict(zip(experts, each, strict=True))
        line = {"token": token, "logprob": logprob, "unknown": unknown, "experts": named}
        yield json.dumps(line) + "\n"


def score_columns(
    shown: list[str], parts: Sequence[Scored], experts: Sequence[str]
) -> dict[str, Any]:
    wide = np.empty((0, len(experts)))
    empty = Scored(np.empty(0, bool), np.empty(0), wide, wide)
    whole = Scored.joined([empty, *parts])
    return {
        "tokens": shown,
        "logprobs": whole.mixture.tolist(),
        "unknown": whole.unknown.tolist(),
        "experts": dict(zip(experts, _listed(whole.experts.T), strict=True)),
        "weights": dict(zip(experts, whole.weights.T.tolist(), strict=True)),
    }


def from_columns(scores: dict[str, Any]) -> Scored:
    experts, weights = (
        np.array([*scores[key].values()], float).T for key in ("experts", "weights")
    )
    return Scored(np.array(scores["unknown"], bool), np.array(scores["logprobs"]), experts, weights)


def _listed(logs: np.ndarray) -> list[Any]:
    """Convert log probabilities to lists, with None for an absent expert's NaN."""
    absent = np.isnan(logs)
    return list((np.where(absent, np.array(None), logs) if absent.any() else logs).tolist())
