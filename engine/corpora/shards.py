"""Finds a corpus's files, and works on them side by side: in processes here, or with Ray Data."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgpack
import numpy as np

from foreword.engine.corpora.forked import in_order
from foreword.engine.text.reader import PACKED, STDIN, check_readable, walk
from foreword.protocol.errors import ForewordError, InputError
from foreword.workers.ray_session import ray_session

PARQUET = ".parquet"
_RECORDS = ".jsonl", ".json", ".ndjson", PARQUET

log = logging.getLogger("foreword")


def find_shards(paths: Sequence[str], of_records: bool) -> list[tuple[str, str]]:
    """Return each file, and its name within the folder that was given, if one was.

    A folder gives its files at any depth in order of name, but for those under a name that starts
    with `.` or `_`. `of_records`, it gives only JSON lines and Parquet.
    """
    found = list[tuple[str, str]]()
    for path in paths:
        if not os.path.isdir(path):
            check_readable(path)
            if path == STDIN or not os.path.isfile(path):
                raise InputError("shards are files or folders, not standard input or a pipe")
            found.append((path, os.path.basename(path)))
            continue
        names = sorted(_files_in(path))
        wanted = [name for name in names if not of_records or _kind(name) in _RECORDS]
        for name in sorted({*names} - {*wanted}):
            log.warning(f"{Path(path, name)}: is left out, as it is not {', '.join(_RECORDS)}")
        if not wanted:
            raise InputError(f"{path}: has no shards")
        found += [(os.path.join(path, name), str(name)) for name in wanted]
    if not of_records and (tables := [path for path, _ in found if path.endswith(PARQUET)]):
        raise InputError(f"{tables[0]}: is Parquet: give its text's column as --field")
    return found


def _files_in(top: str) -> Iterator[Path]:
    """Yield the names of a folder's files. Links are followed, but to no folder twice."""
    seen = set[str]()
    for folder, inner, names in walk(top, follow_links=True):
        is_new = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        inner[:] = sorted(each for each in inner if is_new and each[0] not in "._")
        yield from (Path(folder, e).relative_to(top) for e in names if is_new and e[0] not in "._")


def is_json(path: str) -> bool:
    """Say whether a file's name is that of JSON lines."""
    return _kind(Path(path)) in _RECORDS and not path.endswith(PARQUET)


def _kind(name: Path) -> str:
    return (name.with_suffix("") if name.suffix in PACKED else name).suffix


def cores() -> int:
    """Return how many processes may be forked to work side by side."""
    if sys.platform != "linux" or "torch" in sys.modules:  # Torch has threads of its own.
        return 1
    return len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Place:
    """Where shards are worked on. `jobs` is by default one for each core."""

    jobs: int | None = None
    on_ray: bool = False
    address: str | None = None
    """Of a Ray cluster. Without one, Ray is started here."""


@cache
def _worker(kind: str, setup: bytes) -> Any:
    return resolve_name(kind)(*msgpack.unpackb(setup))


def _task(batch: dict[str, Any], kind: str, setup: bytes) -> dict[str, Any]:
    """Work on one item for Ray Data, which runs this again if its process or node is lost."""
    reply: tuple[str | None, Any]
    try:
        reply = None, _worker(kind, setup)(msgpack.unpackb(batch["item"][0]))
    except ForewordError as error:
        reply = str(error), None
    return {"reply": np.array([msgpack.packb(reply)], object)}


class Pool:
    """Calls a worker, which is `kind(*setup)` in each process. All that travels is msgpack."""

    def __init__(self, place: Place, kind: type, setup: Sequence[Any], stack: ExitStack) -> None:
        self._place, self._kind, self._setup, self._stack = place, kind, setup, stack
        self._work = kind(*setup)  # A bad setup fails here, and forked processes share this one.
        self._ray: Any = None

    def map(self, items: Sequence[Any]) -> Iterator[Any]:
        """Yield the worker's result for each item, in order."""
        if items and self._place.on_ray:
            yield from self._on_ray(items)
        elif items:
            jobs = min(self._place.jobs or cores(), len(items))
            yield from self._stack.enter_context(closing(in_order(self._work, items, jobs)))

    def _on_ray(self, items: Sequence[Any]) -> Iterator[Any]:
        if not self._ray:
            session = ray_session(self._place.address, log_to_driver=False)
            self._ray = self._stack.enter_context(session)
        data = self._ray.data
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_options.preserve_order = True
        rows = [{"item": msgpack.packb(each)} for each in items]
        kind = f"{self._kind.__module__}:{self._kind.__name__}"
        replies = data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            _task,
            batch_size=1,
            compute=data.TaskPoolStrategy(self._place.jobs),
            fn_args=(kind, msgpack.packb(self._setup)),
        )
        for row in replies.iter_rows():
            error, result = msgpack.unpackb(row["reply"], use_list=False)
            if error:
                raise ForewordError(error)
            yield result
