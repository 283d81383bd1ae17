"""Scores a block of lines or JSON lines, and writes each record back with its figures."""

import json
import math
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foreword.engine.evaluation.scored_lines import with_figures
from foreword.engine.model import Model
from foreword.engine.text.byte_lines import LONGEST, Block
from foreword.protocol.messages import Ids, Probs

FIGURES = "perplexity", "token_count", "unknown_rate"


@dataclass(frozen=True)
class Job:
    """How records are read, chosen and written."""

    field: str | None = None
    """The key of the text in JSON lines, or None for plain lines."""
    as_json: bool = False
    prefix: str = ""
    """Of the added keys."""
    least: float = 0
    most: float = math.inf


class Result(NamedTuple):
    """A block's output, and what to tell the user."""

    output: bytes
    problems: list[tuple[int, str]]
    """The number of each bad line, and its fault."""
    replaced: bool = False
    """Whether a record had one of the added keys already."""


def score_block(model: Model, job: Job, block: Block) -> Result:
    if not block.lines:
        return Result(b"", [(block.first, f"is over {LONGEST:,} bytes long")])
    if job.field is not None:
        return _json_lines(model, job, job.field, block)
    lines, problems = _valid(block)
    if not lines:
        return Result(b"", problems)
    figures = _figures(job, *model._totals(lines), 1)
    if not job.as_json:
        return Result(with_figures(lines, *figures).tobytes(), problems)
    texts = ({"text": each} for each in lines.decode().split("\n")[:-1])
    return Result(_added(job, [*map(_dumped, texts)], figures), problems)


def _valid(block: Block) -> tuple[bytes, list[tuple[int, str]]]:
    """Return the lines that are UTF-8, and the faults of the others."""
    if _is_utf8(block.lines):
        return block.lines, []
    lines = block.lines.split(b"\n")[:-1]
    bad = [(n, "is not UTF-8") for n, each in enumerate(lines, block.first) if not _is_utf8(each)]
    return b"".join(each + b"\n" for each in lines if _is_utf8(each)), bad


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return True


def _figures(job: Job, logs: Probs, tokens: Ids, unknown: Ids, sentences: Any) -> tuple[Any, ...]:
    """Return the records' `FIGURES`, and which records are kept."""
    perplexities = np.exp(np.minimum(logs * -math.log(10) / tokens, math.log(sys.float_info.max)))
    kept = (perplexities >= job.least) & (perplexities <= job.most)
    return perplexities, tokens, unknown / np.maximum(tokens - sentences, 1), kept


def _json_lines(model: Model, job: Job, field: str, block: Block) -> Result:
    records, texts, problems, replaced = list[bytes](), list[bytes](), [], False
    added = {job.prefix + each for each in FIGURES}
    for number, line in enumerate(block.lines.split(b"\n")[:-1], block.first):
        if not (line := line.strip(b" \t\r")):
            continue
        try:
            record, text = _parsed(line, field)
        except ValueError as error:
            problems.append((number, str(error)))
            continue
        if not added.isdisjoint(record):
            line, replaced = _dumped({k: v for k, v in record.items() if k not in added}), True
        records.append(line)
        texts.append(b"\n".join([each for each in text.split(b"\n") if each.strip()]) + b"\n")
    if not records:
        return Result(b"", problems)
    sentences = np.array([each.count(b"\n") for each in texts])
    starts = np.cumsum(sentences) - sentences
    logs, tokens, unknown = (np.add.reduceat(e, starts) for e in model._totals(b"".join(texts)))
    figures = _figures(job, logs, tokens, unknown, sentences)
    return Result(_added(job, records, figures), problems, replaced)


def _parsed(line: bytes, field: str) -> tuple[dict[str, Any], bytes]:
    """Return a record and its text, or raise a `ValueError` that says what is wrong with it."""
    try:
        record = json.loads(line.decode())
    except UnicodeError:
        raise ValueError("is not UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {getattr(error, 'msg', 'it is too large')}") from None
    if not isinstance(record, dict):
        raise ValueError("is not a JSON object")
    if not isinstance(text := record.get(field), str):
        raise ValueError(f"has no string in a field '{field}'")
    try:
        return record, text.encode()
    except UnicodeError:
        raise ValueError("has a lone surrogate, which is no character") from None


def _dumped(record: dict[str, Any]) -> bytes:
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")


def _added(job: Job, records: list[bytes], figures: tuple[Any, ...]) -> bytes:
    """Add the figures to JSON objects, whose own bytes stay as they were."""
    keys = [json.dumps(job.prefix + each).encode() for each in FIGURES]
    rows = zip(records, *(each.tolist() for each in figures), strict=True)
    return b"".join(
        b"%s, %s: %a, %s: %d, %s: %a}\n"
        % (record[:-1], keys[0], round(perplexity, 4), keys[1], tokens, keys[2], round(unknown, 4))
        for record, perplexity, tokens, unknown, kept in rows
        if kept
    )
