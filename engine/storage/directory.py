"""A state directory. `snapshot-N` is the state after N records, and `log-N` goes on from it."""

import logging
import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from foreword.engine.storage import files
from foreword.engine.storage.files import UNFINISHED, Damaged, naming
from foreword.engine.storage.log import Appender, LogBroken, Record, read_segment
from foreword.protocol.errors import StorageError
from foreword.protocol.trees import Tree

STARTER = "starter"
_SNAPSHOT, _SPOOL = b"SNAP", b"SPOO"

log = logging.getLogger("foreword")

Fingerprint = tuple[int, bytes, int]
"""Tells one state from another, even if both have had as many records."""


@dataclass(frozen=True)
class Stored:
    """The newest sound snapshot, and the records since."""

    tree: Tree
    records: list[Record]
    number: int
    """The snapshot's number."""
    last_log: int
    last_size: int
    damaged: list[int]
    """Newer snapshots that were passed over."""
    reach: int
    """How many records the snapshot and the log come to."""


def _path(folder: Path, kind: str, number: int) -> Path:
    return folder / f"{kind}-{number:016}"


def _numbers(folder: Path, kind: str) -> list[int]:
    with naming(folder, "opened as a state directory"):
        names = (re.fullmatch(rf"{kind}-([0-9]{{16}})", path.name) for path in folder.iterdir())
        return sorted(int(name[1]) for name in names if name)


def fingerprint(folder: Path, number: int, records: list[Record]) -> Fingerprint:
    """Return a snapshot's number and checksum, and a hash of the text of the records since."""
    with naming(path := _path(folder, "snapshot", number), "read"), open(path, "rb") as file:
        file.seek(-files.CRC.size, os.SEEK_END)
        return (
            number,
            file.read(),
            hash(tuple((each.text, each.ids, *each.tokens) for each in records)),
        )


def holds_state(folder: Path) -> bool:
    """Check for a snapshot or a logged record. A crash during creation leaves only an empty log."""
    logs = [_path(folder, "log", number) for number in _numbers(folder, "log")]
    sizes = (path.stat().st_size for path in logs)
    return bool(_numbers(folder, "snapshot")) or any(size > files.HEADER_SIZE for size in sizes)


def has_starter(folder: Path) -> bool:
    """Check for a starter file. An empty starter counts: it marks a state made without one."""
    return (folder / STARTER).exists()


def read_state(folder: Path) -> Stored:
    """Read the newest sound snapshot and later records, or raise what is missing. Write nothing."""
    damaged: dict[int, Damaged] = {}
    for number in reversed(_numbers(folder, "snapshot")):
        try:
            tree = files.read_tree(_path(folder, "snapshot", number), _SNAPSHOT, number)
            break
        except Damaged as error:
            damaged[number] = error
    else:
        missing = StorageError(f"{folder}: holds no snapshot, so there is no state to load")
        raise next(iter(damaged.values()), missing)

    firsts = [first for first in _numbers(folder, "log") if first >= number]
    if number not in firsts:
        raise Damaged(
            f"{_path(folder, 'log', number)}: is missing; to go on without the text that came "
            "after the snapshot, create it as an empty file"
        )
    records: list[Record] = []
    last_log, last = number, None
    for first in firsts:
        segment = read_segment(_path(folder, "log", first), first)
        if first == number + len(records):
            last_log, last = first, segment
            records += segment.records
        elif segment.records:
            raise next(iter(damaged.values()), None) or Damaged(
                f"{_path(folder, 'log', last_log)}: ends at record {number + len(records)}, but "
                f"the next log starts at {first}; move that away to give up the text from there on"
            )
    if damaged and max(damaged) > number + len(records):
        raise Damaged(
            f"{damaged[max(damaged)]}, and the log cannot rebuild it; "
            "move it away to go back to the snapshot before"
        )
    for problem in damaged.values():
        log.warning(f"{problem}; rebuilding it from the snapshot before and the log")
    assert last
    if last.torn:
        log.warning(f"{_path(folder, 'log', last_log)}: leaving out an unfinished last record")
    return Stored(tree, records, number, last_log, last.size, list(damaged), number + len(records))


class Directory:
    """The one writer of a state directory, which it creates if need be.

    `sync` and `write_snapshot` may each run in another thread.
    """

    def __init__(self, folder: Path) -> None:
        import filelock  # It brings asyncio with it, which a reader can do without.

        self.folder = folder
        self._log: list[Appender] = []
        self._log_lock = threading.Lock()
        self._lock = filelock.FileLock(folder / "lock", timeout=0, thread_local=False)
        with naming(folder, "used as a state directory"):
            folder.mkdir(0o700, parents=True, exist_ok=True)  # It holds people's text.
            files.sync_folder(folder.parent)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise StorageError(f"{folder}: is in use by another process") from None
            self._lock_file = (folder / "lock").stat()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for appender in self._log:
            appender.close()
        self._lock.release()

    def _check_held(self) -> None:
        """Raise if the directory was removed or replaced, which open files would not show."""
        with suppress(OSError):
            held = os.path.samestat(self._lock_file, (self.folder / "lock").stat())
            if held and all(appender.in_place() for appender in self._log):
                return
        raise LogBroken(f"{self.folder}: was removed or replaced while in use")

    def recover(self) -> Stored | None:
        """Clean up after any crash, open the log, and return what is stored, if anything."""
        stored = read_state(self.folder) if holds_state(self.folder) else None
        with naming(self.folder, "written"):
            for name in "snapshot-*", "log-*", "spool*":
                for path in self.folder.glob(name + UNFINISHED):
                    path.unlink()
                for path in self.folder.glob(name):
                    files.make_private(path)
            for first in _numbers(self.folder, "log"):
                if not stored or first > stored.last_log:
                    _path(self.folder, "log", first).unlink()  # It is empty.
            for number in stored.damaged if stored else ():
                path = _path(self.folder, "snapshot", number)
                path.replace(path.with_suffix(".damaged"))
        if stored:
            path = _path(self.folder, "log", stored.last_log)
            self._log = [Appender(path, stored.last_log, stored.last_size)]
        return stored

    def append(self, record: Record) -> None:
        self._log[0].append(record)

    def sync(self) -> None:
        with self._log_lock:
            self._log[0].sync()
            self._check_held()

    def start_log(self, number: int) -> None:
        """Switch to a new log file. Call it before writing the snapshot of that number."""
        if self._log and self._log[0].first == number:
            return
        with self._log_lock:
            self._check_held()
            for old in self._log:
                old.sync()
            new = Appender(_path(self.folder, "log", number), number, 0)
            for old in self._log:
                old.close()
            self._log = [new]

    def write_snapshot(self, number: int, tree: Tree) -> None:
        """Write a snapshot, then drop all but the last two and the logs from before those."""
        with self._log_lock:
            self._check_held()
        files.write_tree(_path(self.folder, "snapshot", number), _SNAPSHOT, number, tree)
        oldest = _numbers(self.folder, "snapshot")[-2:][0]
        for kind in "snapshot", "log":
            for old in _numbers(self.folder, kind):
                if old < oldest:
                    with suppress(OSError):
                        _path(self.folder, kind, old).unlink()

    def write_spool(self, first: int, texts: list[tuple[str, str]], masked: bool = False) -> None:
        """Keep streams' text that is not in the log. It would follow `first` piped records."""
        path = self.folder / "spool"
        if texts:
            streams, pieces = zip(*texts, strict=True)
            spool = {"first": first, "streams": streams, "texts": pieces, "masked": masked}
            files.write_tree(path, _SPOOL, 0, spool)
        else:
            with naming(path, "removed"):
                path.unlink(missing_ok=True)

    def read_spool(self) -> Tree | None:
        """Return what `write_spool` kept, if anything."""
        path = self.folder / "spool"
        try:
            return files.read_tree(path, _SPOOL, 0) if path.exists() else None
        except Damaged as error:
            raise Damaged(f"{error}; move it away to give up the text that was waiting") from None
