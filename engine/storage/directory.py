"""A state directory. `snapshot-N` is the state after N records, and `log-N` goes on from it."""

import logging
import math
import os
import shutil
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from foreword.engine.storage import files, servers
from foreword.engine.storage.files import UNFINISHED, Damaged, naming, numbered, numbers
from foreword.engine.storage.log import Appender, LogBroken, Record, read_segment
from foreword.protocol.errors import StorageError
from foreword.protocol.trees import Tree

STARTER = "starter"
_SNAPSHOT = b"SNAP"

log = logging.getLogger("foreword")

Fingerprint = tuple[int, bytes, int]
"""Tells one state from another, even if both have had as many records."""


class InUse(StorageError):
    """Another process is writing to the directory."""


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
    unheard: int
    """How many of the last `records` are from the logs of a cluster's other servers."""


def fingerprint(folder: Path, number: int, records: list[Record]) -> Fingerprint:
    """Return a snapshot's number and checksum, and a hash of the text of the records since."""
    with naming(path := numbered(folder, "snapshot", number), "read"), open(path, "rb") as file:
        file.seek(-files.CRC.size, os.SEEK_END)
        return (
            number,
            file.read(),
            hash(tuple((each.text, each.ids, *each.tokens) for each in records)),
        )


def holds_state(folder: Path) -> bool:
    """Check for a snapshot or a logged record. A crash during creation leaves only an empty log."""
    logs = [numbered(folder, "log", number) for number in numbers(folder, "log")]
    sizes = (path.stat().st_size for path in logs)
    return bool(numbers(folder, "snapshot")) or any(size > files.HEADER_SIZE for size in sizes)


def has_starter(folder: Path) -> bool:
    """Check for a starter file. An empty starter counts: it marks a state made without one."""
    return (folder / STARTER).exists()


def read_state(folder: Path, whole: bool = True) -> Stored:
    """Read the newest sound snapshot and later records, or raise what is missing. Write nothing.

    The `whole` of a cluster's state has what all of its servers have accepted.
    """
    damaged: dict[int, Damaged] = {}
    for number in reversed(numbers(folder, "snapshot")):
        try:
            tree = files.read_tree(numbered(folder, "snapshot", number), _SNAPSHOT, number)
            break
        except Damaged as error:
            damaged[number] = error
    else:
        missing = StorageError(f"{folder}: holds no snapshot, so there is no state to load")
        raise next(iter(damaged.values()), missing)

    firsts = [first for first in numbers(folder, "log") if first >= number]
    if number not in firsts:
        raise Damaged(
            f"{numbered(folder, 'log', number)}: is missing; to go on without the text that came "
            "after the snapshot, create it as an empty file"
        )
    records: list[Record] = []
    last_log, last = number, None
    for first in firsts:
        segment = read_segment(numbered(folder, "log", first), first)
        if first == number + len(records):
            last_log, last = first, segment
            records += segment.records
        elif segment.records:
            raise next(iter(damaged.values()), None) or Damaged(
                f"{numbered(folder, 'log', last_log)}: ends at record {number + len(records)}, but "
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
        log.warning(f"{numbered(folder, 'log', last_log)}: leaving out an unfinished last record")
    records += (unheard := servers.unheard(folder, tree, records) if whole else [])
    reach = number + len(records)
    return Stored(tree, records, number, last_log, last.size, [*damaged], reach, len(unheard))


class Directory:
    """The one writer of a state directory, which it creates if need be.

    `sync` and `write_snapshot` may each run in another thread.
    """

    def __init__(self, folder: Path) -> None:
        import filelock  # It brings asyncio with it, which a reader can do without.

        self.folder = folder
        self.needed_from: float = math.inf
        """The logs are kept from this record on, even if snapshots have replaced them."""
        self._log: list[Appender] = []
        self._log_lock = threading.Lock()
        self._lock = filelock.FileLock(folder / "lock", timeout=0, thread_local=False)
        with naming(folder, "used as a state directory"):
            folder.mkdir(0o700, parents=True, exist_ok=True)  # It holds people's text.
            files.sync_folder(folder.parent)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise InUse(f"{folder}: is in use by another process") from None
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
        """Clean up after any crash, open the log, and return what is stored, if anything.

        A cluster's state becomes an ordinary one, which has all of its servers' text.
        """
        others = self.folder / servers.SERVERS
        gone = others.with_suffix(UNFINISHED)
        shutil.rmtree(gone, ignore_errors=True)
        if not others.exists():
            return self.recover_own()
        with ExitStack() as locks:
            for folder in others, *servers.other_folders(self.folder):
                locks.enter_context(Directory(folder))
            if not (stored := self._recover(whole=True)):
                raise Damaged(f"{self.folder}: holds no snapshot, though {others} is there")
            for record in stored.records[len(stored.records) - stored.unheard :]:
                self.append(record)
            self.sync()
            with naming(others, "removed"):
                others.rename(gone)
                files.sync_folder(self.folder)
        shutil.rmtree(gone, ignore_errors=True)
        return stored

    def recover_own(self) -> Stored | None:
        """Do as `recover`, for one server of a cluster."""
        return self._recover(whole=False)

    def _recover(self, whole: bool) -> Stored | None:
        stored = read_state(self.folder, whole) if holds_state(self.folder) else None
        with naming(self.folder, "written"):
            for name in "snapshot-*", "log-*", "spool*":
                for path in self.folder.glob(name + UNFINISHED):
                    path.unlink()
                for path in self.folder.glob(name):
                    files.make_private(path)
            for first in numbers(self.folder, "log"):
                if not stored or first > stored.last_log:
                    numbered(self.folder, "log", first).unlink()  # It is empty.
            for number in stored.damaged if stored else ():
                path = numbered(self.folder, "snapshot", number)
                path.replace(path.with_suffix(".damaged"))
        if stored:
            path = numbered(self.folder, "log", stored.last_log)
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
            new = Appender(numbered(self.folder, "log", number), number, 0)
            for old in self._log:
                old.close()
            self._log = [new]

    def write_snapshot(self, number: int, tree: Tree) -> None:
        """Write a snapshot, then drop all but the last two and the logs from before those."""
        with self._log_lock:
            self._check_held()
        files.write_tree(numbered(self.folder, "snapshot", number), _SNAPSHOT, number, tree)
        oldest = numbers(self.folder, "snapshot")[-2:][0]
        needed = max((n for n in numbers(self.folder, "log") if n <= self.needed_from), default=0)
        for kind, kept in ("snapshot", oldest), ("log", min(oldest, needed)):
            for old in numbers(self.folder, kind):
                if old < kept:
                    with suppress(OSError):
                        numbered(self.folder, kind, old).unlink()
