"""Scores a block of lines or JSON lines, and writes each record back with its figures."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foreword.engine.model import Model
from foreword.engine.sentences.scored_lines import with_figures
from foreword.engine.text.byte_lines import LONGEST, Block
from foreword.protocol.messages import Ids

FIGURES = "perplexity", "token_count", "unknown_rate"
OWN_PREFIX = "foreword_"
"""Prefix for an added JSON key that the record has already. It repeats until the key is free."""


@dataclass(frozen=True)
class Job:
    """How records are read, chosen and written."""

    field: str | None = None
    """The key of the text in JSON lines, or None for plain lines."""
    as_json: bool = False
    prefix: str = ""
    """Prefix for the JSON keys that scoring adds."""
    least: float = 0
    most: float = math.inf


class Result(NamedTuple):
    """A block's output, and what to tell the user."""

    output: bytes
    problems: list[tuple[int, str]]
    """The number of each bad line, and its fault."""
    scored: int = 0
    """How many records were scored, whether or not they were kept."""
    renamed: Sequence[tuple[str, str]] = ()
    """The keys that records had already, each with the key that was added in its place."""


def score_block(model: Model, job: Job, block: Block) -> Result:
    if not block.lines:
        return Result(b"", [(block.first, f"is over {LONGEST:,} bytes long")])
    if job.field is not None:
        return _json_lines(model, job, job.field, block)
    lines, problems = _valid(block)
    if not lines:
        return Result(b"", problems)
    count = lines.count(b"\n")
    figures = _figures(model, job, lines, np.ones(count, np.int32))
    if not job.as_json:
        return Result(with_figures(lines, *figures).tobytes(), problems, count)
    texts = ({"text": each} for each in lines.decode().split("\n")[:-1])
    records = [json.dumps(each, ensure_ascii=False).encode() for each in texts]
    return Result(_added(records, [_keys(job, {})] * count, figures), problems, count)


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


def _figures(model: Model, job: Job, lines: bytes, sentences: Ids) -> tuple[Any, ...]:
    """Return the records' `FIGURES`, and which are kept. With `--max`, no empty record is."""
    perplexities, tokens, words, unknown = model._records(lines, sentences)
    kept = (perplexities >= job.least) & (perplexities <= job.most)
    kept &= (words > 0) | (job.most == math.inf)
    return perplexities, tokens, unknown / np.maximum(words, 1), kept


def _keys(job: Job, record: dict[str, Any]) -> tuple[str, ...]:
    """Return the JSON keys for a record's figures, prefixed so that none is in use already."""
    keys = []
    for key in (job.prefix + each for each in FIGURES):
        while key in record:
            key = OWN_PREFIX + key
        keys.append(key)
    return tuple(keys)


def _json_lines(model: Model, job: Job, field: str, block: Block) -> Result:
    records, texts, keys, problems = list[bytes](), list[bytes](), [], []
    for number, line in enumerate(block.lines.split(b"\n")[:-1], block.first):
        if not (line := line.strip(b" \t\r")):
            continue
        try:
            record, text = _parsed(line, field)
        except ValueError as error:
            problems.append((number, str(error)))
            continue
        records.append(line)
        keys.append(_keys(job, record))
        texts.append(b"\n".join([each for each in text.split(b"\n") if each.strip()]) + b"\n")
    if not records:
        return Result(b"", problems)
    sentences = np.array([each.count(b"\n") for each in texts], np.int32)
    output = _added(records, keys, _figures(model, job, b"".join(texts), sentences))
    pairs = {pair for each in {*keys} for pair in zip(_keys(job, {}), each, strict=True)}
    return Result(output, problems, len(records), sorted((a, b) for a, b in pairs if a != b))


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
        others = ", ".join([key[:40] for key, each in record.items() if isinstance(each, str)][:10])
        raise ValueError(
            f"has no string in a field '{field}'" + f", but in {others}" * bool(others)
        )
    try:
        return record, text.encode()
    except UnicodeError:
        raise ValueError("has a lone surrogate, which is no character") from None


def _added(records: list[bytes], keys: list[tuple[str, ...]], figures: tuple[Any, ...]) -> bytes:
    """Add the figures to JSON objects, whose own bytes stay as they were."""
    quoted = {each: [json.dumps(key).encode() for key in each] for each in {*keys}}
    rows = zip(records, map(quoted.__getitem__, keys), *(e.tolist() for e in figures), strict=True)
    return b"".join(
        b"%s, %s: %a, %s: %d, %s: %a}\n"
        % (record[:-1], key[0], round(perplexity, 4), key[1], tokens, key[2], round(unknown, 4))
        for record, key, perplexity, tokens, unknown, kept in rows
        if kept
    )
