"""Scores a block of lines or JSON lines, and writes each record back with its figures."""

import json
import logging
import math
import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foreword.engine.sentences.record_perplexity import RecordFigures
from foreword.engine.sentences.scored_lines import with_figures
from foreword.engine.text.byte_lines import LONGEST, Block
from foreword.protocol.errors import ForewordError, InputError
from foreword.protocol.messages import Ids

FIGURES = "perplexity", "token_count", "unknown_rate"
OWN_PREFIX = "foreword_"
"""Prefix for an added JSON key that the record has already. It repeats until the key is free."""
_is_json_array = re.compile(rb'\s*\[\s*\{?\s*(?:(?<=[{\s])"(?:[^"\n]*)"\s*:|\Z)').match
_is_json_object = re.compile(rb'\s*\{\s*"(?:[^"\\\n]|\\.)*"\s*:').match
_HOPELESS = 100
"""Bad records, with no good one yet, after which to give up: the flags or the file are wrong."""

Judge = Callable[[bytes, Ids], RecordFigures]
"""Gives the figures of records that each take so many of some lines."""

log = logging.getLogger("foreword")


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
    fewest_tokens: int = 0
    most_tokens: float = math.inf
    most_unknown: float = 1
    plain: bool = False
    """Whether lines are text even if they look like JSON."""

    def keeps(self, figures: RecordFigures) -> NDArray[np.bool_]:
        """Say which records are within the limits. With a highest perplexity, no empty one is."""
        perplexities, tokens, words, unknown = figures
        kept: NDArray[np.bool_] = (perplexities >= self.least) & (perplexities <= self.most)
        kept &= (tokens >= self.fewest_tokens) & (tokens <= self.most_tokens)
        kept &= unknown / np.maximum(words, 1) <= self.most_unknown
        kept &= (words > 0) | (self.most == math.inf)
        return kept


class Result(NamedTuple):
    """A block's output, and what to tell the user."""

    output: bytes
    problems: list[tuple[int, str]]
    """The number of each bad line, and its fault."""
    scored: int = 0
    """How many records were scored, whether or not they were kept."""
    renamed: Sequence[tuple[str, str]] = ()
    """The keys that records had already, each with the key that was added in its place."""


class Tally:
    """Counts records, and tells the user of the bad ones."""

    def __init__(self) -> None:
        self.bad = self.good = 0
        self._told = set[str]()

    def add(self, name: str, result: Result, unlisted: int = 0) -> None:
        """Note a result from the file `name`. Fail if all records so far seem to be bad."""
        self.bad += len(result.problems) + unlisted
        self.good += result.scored
        if not self.good and self.bad >= _HOPELESS:
            line, problem = result.problems[0]
            raise InputError(
                f"{name}: line {line}: {problem}; none of {self.bad:,} records is good"
            )
        for line, problem in result.problems:
            log.warning(f"{name}: line {line}: {problem}")
        if unlisted:
            log.warning(f"{name}: has {unlisted:,} more bad records")
        for taken, key in result.renamed:
            if key not in self._told:
                log.warning(f"records that have a field '{taken}' keep it, and gain '{key}'")
            self._told.add(key)

    def finish(self, skip_bad: bool) -> None:
        """Fail if some records were bad, unless that is accepted."""
        problem = f"bad records that were left out: {self.bad:,} of {self.bad + self.good:,}"
        if self.bad and not (self.good and skip_bad):
            raise ForewordError(problem + "; --skip-bad accepts that" * bool(self.good))
        if self.bad:
            log.warning(problem)


def check_form(name: str, start: bytes, field: str | None) -> None:
    """Refuse JSON that would be scored as prose, or whose every line would be a bad record."""
    if _is_json_array(start) or (field is not None and start.lstrip().startswith(b"[\n")):
        raise InputError(f"{name}: is one JSON array: make JSON lines of it, as with jq -c '.[]'")
    if field is None and _is_json_object(start):
        raise InputError(f"{name}: is JSON: give its text's key as --field, or else --plain")


def score_block(judge: Judge, job: Job, block: Block) -> Result:
    if not block.lines:
        return Result(b"", [(block.first, f"is over {LONGEST:,} bytes long")])
    if job.field is not None:
        return _json_lines(judge, job, job.field, block)
    lines, problems = _valid(block)
    if not lines:
        return Result(b"", problems)
    count = lines.count(b"\n")
    figures = figures_of(judge, job, lines, np.ones(count, np.int32))
    if not job.as_json:
        return Result(with_figures(lines, *figures).tobytes(), problems, count)
    texts = ({"text": each} for each in lines.decode().split("\n")[:-1])
    records = [json.dumps(each, ensure_ascii=False).encode() for each in texts]
    return Result(_added(records, [free_keys(job, {})] * count, figures), problems, count)


def _valid(block: Block) -> tuple[bytes, list[tuple[int, str]]]:
    """Return the lines that are UTF-8, and the faults of the others."""
    if is_utf8(block.lines):
        return block.lines, []
    lines = block.lines.split(b"\n")[:-1]
    bad = [(n, "is not UTF-8") for n, each in enumerate(lines, block.first) if not is_utf8(each)]
    return b"".join(each + b"\n" for each in lines if is_utf8(each)), bad


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return True


def figures_of(judge: Judge, job: Job, lines: bytes, sentences: Ids) -> tuple[Any, ...]:
    """Return the records' `FIGURES`, and which are kept."""
    perplexities, tokens, words, unknown = found = judge(lines, sentences)
    return perplexities, tokens, unknown / np.maximum(words, 1), job.keeps(found)


def free_keys(job: Job, record: Container[str]) -> tuple[str, ...]:
    """Return the JSON keys for a record's figures, prefixed so that none is in use already."""
    keys = []
    for key in (job.prefix + each for each in FIGURES):
        while key in record:
            key = OWN_PREFIX + key
        keys.append(key)
    return tuple(keys)


def _json_lines(judge: Judge, job: Job, field: str, block: Block) -> Result:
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
        keys.append(free_keys(job, record))
        texts.append(text)
    if not records:
        return Result(b"", problems)
    output = _added(records, keys, figures_of(judge, job, *as_sentences(texts)))
    pairs = {pair for each in {*keys} for pair in zip(free_keys(job, {}), each, strict=True)}
    return Result(output, problems, len(records), sorted((a, b) for a, b in pairs if a != b))


def as_sentences(texts: Sequence[bytes]) -> tuple[bytes, Ids]:
    """Return records' non-blank lines, and how many each has. An empty one has one empty line."""
    lines = [b"\n".join([e for e in text.split(b"\n") if e.strip()]) + b"\n" for text in texts]
    return b"".join(lines), np.array([each.count(b"\n") for each in lines], np.int32)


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
