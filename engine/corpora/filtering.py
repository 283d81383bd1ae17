"""Filters shards into a folder, a file for each. After a failure it goes on where it stopped.

The folder's `.foreword` has each shard's figures and a receipt. So a shard is scored once, and
other limits or another share only write it again.
"""

import hashlib
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from xopen import xopen

from foreword import __version__
from foreword.engine.corpora import parquet
from foreword.engine.corpora.record_scores import (
    Job,
    Judge,
    Result,
    Tally,
    check_form,
    score_block,
)
from foreword.engine.corpora.shards import PARQUET, Place, Pool, find_shards
from foreword.engine.model import Model
from foreword.engine.progress import Bar
from foreword.engine.sentences.record_perplexity import RecordFigures
from foreword.engine.storage import files
from foreword.engine.storage.directory import Directory
from foreword.engine.text.byte_lines import Block, byte_blocks
from foreword.engine.text.reader import PACKED
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Ids, Probs

OWN = ".foreword"
_FIGURES = np.dtype([("perplexity", "<f8"), *((n, "<i8") for n in ("tokens", "words", "unknown"))])
_LISTED = 100
"""Bad records of one shard that are named."""


@dataclass(frozen=True)
class Shard:
    """A file, and where its output goes."""

    source: str
    target: str
    figures: str
    """The path of its figures, whose name is a digest of all that they depend on."""

    def stored(self) -> RecordFigures:
        rows = np.fromfile(self.figures, _FIGURES)
        return RecordFigures(*(rows[name] for name in _FIGURES.names or ()))

    def receipt(self) -> dict[str, Any]:
        try:
            return dict(json.loads(Path(f"{self.figures}.json").read_bytes()))
        except (OSError, ValueError):
            return {}


class Worker:
    """Scores a shard, writes its output, or both, and leaves a receipt."""

    def __init__(self, model: bytes, spelling: bool | None) -> None:
        self._model = Model(os.fsdecode(model), spelling=spelling)
        score_block(self._model._records, Job(), Block(1, b"\x01\n"))  # This loads the kernels.

    def __call__(self, item: Sequence[Any]) -> None:
        paths, fields, write = item
        shard, job = Shard(*map(os.fsdecode, paths)), Job(*fields)
        found = list[RecordFigures]()
        stored = shard.stored() if shard.receipt() else None

        def judge(lines: bytes, sentences: Ids) -> RecordFigures:
            nonlocal stored
            if stored:
                found.append(RecordFigures._make(each[: len(sentences)] for each in stored))
                stored = RecordFigures._make(each[len(sentences) :] for each in stored)
            else:
                found.append(self._model._records(lines, sentences))
            return found[-1]

        problems, renamed, bad = list[Any](), set[Any](), 0
        with files.replacing(Path(shard.target), False) if write else nullcontext() as out:
            for result in _read(judge, job, shard, out):
                problems += result.problems[: _LISTED - len(problems)]
                bad += len(result.problems)
                renamed.update(result.renamed)
        if not stored:
            rows = (np.rec.fromarrays([*each], _FIGURES).tobytes() for each in found)
            files.write_whole(Path(shard.figures), rows)
        receipt = {
            "problems": problems,
            "bad": bad,
            "renamed": sorted(renamed),
            "good": sum(len(each.tokens) for each in found),
            "kept": sum(int(job.keeps(each).sum()) for each in found),
            "written": _written(shard, job) if write else None,
        }
        files.write_whole(Path(f"{shard.figures}.json"), [json.dumps(receipt).encode()])


def _read(judge: Judge, job: Job, shard: Shard, out: BinaryIO | None) -> Iterator[Result]:
    if shard.source.endswith(PARQUET):
        yield from parquet.score_rows(judge, job, shard.source, out)
        return
    with ExitStack() as stack:
        if out and (suffix := Path(shard.target).suffix) in PACKED:
            packer = xopen(out, "wb", threads=0, format=suffix[1:])
            out = stack.enter_context(packer)
        for block in byte_blocks(shard.source, int):
            if block.first == 1 and not job.plain:
                check_form(shard.source, block.lines, job.field)
            yield (result := score_block(judge, job, block))
            if out:
                out.write(result.output)


def _version(path: str | Path) -> list[int] | None:
    """Return what changes when a file does, or None if there is no such file."""
    if not os.path.isfile(path):
        return None
    return [(status := os.stat(path)).st_size, status.st_mtime_ns]


def _digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def _written(shard: Shard, job: Job) -> str:
    return _digest(_version(shard.target), astuple(job))


def _shards(paths: Sequence[str], folder: Path, job: Job, scorer: object) -> list[Shard]:
    """Return the shards with their places in `folder`, which must hold nothing else."""
    for path in map(Path, paths):
        if path.resolve().is_relative_to(folder) or folder.is_relative_to(path.resolve()):
            raise InputError(f"--output {folder}: must lie apart from the shards in {path}")
    if not (folder / OWN).is_dir() and any(folder.glob("*")):
        raise InputError(f"--output {folder}: has other files in it: name a new folder")
    shards = dict[str, Shard]()
    for source, name in find_shards(paths, job.field is not None):
        if name in shards:
            raise InputError(f"{source} and {shards[name].source} would have the same output")
        source = os.path.abspath(source)
        digest = _digest(scorer, job.field, job.plain, source, name, _version(source))
        shards[name] = Shard(source, str(folder / name), str(folder / OWN / digest))
    return [*shards.values()]


def _tidy(folder: Path, shards: list[Shard]) -> None:
    """Remove what failed runs and earlier jobs left in `OWN`, and make room for the outputs."""
    targets, digests = {Path(e.target) for e in shards}, {Path(e.figures).name for e in shards}
    digests.add("lock")
    with files.naming(folder, "written"):
        for path in [each for each in folder.rglob("*") if each.is_file()]:
            is_own = path.parent == folder / OWN
            if path.suffix == files.UNFINISHED or (is_own and path.stem not in digests):
                path.unlink()
            elif not (is_own or path in targets):
                raise InputError(f"{path}: is the output of none of these shards: move it away")
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)


def _threshold(shards: list[Shard], job: Job, share: float) -> float:
    """Return the perplexity that ends the best `share` of the records within the other limits.

    It is found by its bits, sixteen at a time, so that only one shard's figures are in memory.
    """
    job, found, wanted = replace(job, most=min(job.most, sys.float_info.max)), 0, None

    def eligible(shard: Shard) -> Probs:
        figures = shard.stored()
        return figures.perplexities[job.keeps(figures)]

    for shift in 48, 32, 16, 0:
        counts = np.zeros(1 << 16, np.int64)
        for bits in (eligible(each).view(np.int64) >> shift for each in shards):
            counts += np.bincount(bits[bits >> 16 == found] & 0xFFFF, minlength=1 << 16)
        wanted = math.ceil(round(share * counts.sum(), 6)) if wanted is None else wanted
        digit = int(np.searchsorted(counts.cumsum(), wanted))
        found, wanted = found << 16 | digit, wanted - int(counts[:digit].sum())
    return float(np.int64(found).view(np.float64))


def filter_shards(
    model: str,
    spelling: bool | None,
    paths: Sequence[str],
    output: Path,
    job: Job,
    share: float | None,
    place: Place,
) -> tuple[Tally, int, float]:
    """Filter shards into `output`. Return the tally, how many were kept, and the threshold."""
    stored = [Path(model), *sorted(Path(model).glob("**/*-[0-9]*[0-9]"))]
    scorer = __version__, spelling, [*map(_version, stored)]
    shards, tally = _shards(paths, folder := output.resolve(), job, scorer), Tally()
    with ExitStack() as stack:
        pool = Pool(place, Worker, (os.fsencode(os.path.abspath(model)), spelling), stack)
        stack.enter_context(Directory(folder / OWN))  # Its lock keeps a second run out.
        _tidy(folder, shards)

        def run(due: list[Shard], write: bool) -> None:
            items = [([*map(os.fsencode, astuple(each))], astuple(job), write) for each in due]
            task = "writing" if write else "scoring"
            for _ in Bar(pool.map(items), task, len(due), leave=False, disable=None, unit="shard"):
                pass

        if share is not None:
            run([each for each in shards if not each.receipt()], write=False)
            job = replace(job, most=_threshold(shards, job, share))
        run([e for e in shards if e.receipt().get("written") != _written(e, job)], write=True)
        receipts = [each.receipt() for each in shards]
    tally.good = sum(each["good"] for each in receipts)
    for shard, each in zip(shards, receipts, strict=True):
        unlisted = each["bad"] - len(each["problems"])
        tally.add(shard.source, Result(b"", each["problems"], 0, each["renamed"]), unlisted)
    return tally, sum(each["kept"] for each in receipts), job.most
