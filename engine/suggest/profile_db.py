"""The profile database: an SQLite file of what one user has typed, added, blocked and forgotten.

Each call opens it afresh, so any number of processes can share a profile, or delete it. SQLite has
no checksums, so the table `seal` holds one over all the entries.
"""

import hashlib
import os
import secrets
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from foreword.engine.storage.files import make_private, naming, open_private, write_whole
from foreword.protocol.errors import StorageError

FORMAT = 2
KINDS = "line", "added", "blocked", "forgotten", "phrase", "kept"
LINE, ADDED, BLOCKED, FORGOTTEN, PHRASE, KEPT = KINDS
"""A phrase is its abbreviation, if any, a tab and its text. A kept word is never corrected."""
LOCK_WAIT = 30
"""Seconds to wait for another process to let go of the file."""
RECEIPTS = 10_000
"""How many of the latest `learn` requests are remembered, so that a resent one counts once."""
_CLOCK_TICK = 0.05
"""Seconds within which two writes may leave a file with the same modification time."""

Entry = tuple[int, str, str]
"""A row of a profile: its number, its kind (one of `KINDS`) and its text."""


class Place(NamedTuple):
    """A read position: the file's edition, the last entry read, and the checksum up to there."""

    edition: str = ""
    last: int = 0
    checksum: int = 0


class _Damage(Exception):
    pass


class ProfileDb:
    """Reads and writes one profile's SQLite file, and reports damage as a `StorageError`."""

    def __init__(self, state: Path, profile: str) -> None:
        # A name may hold any character, and some file systems ignore case.
        name = hashlib.sha256(profile.encode()).hexdigest()[:32]
        self._path = state.absolute() / "profiles" / f"{name}.sqlite"
        self._owner = self._path.with_suffix(".owner")
        self._writes = 0

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        uri, problem = f"{self._path.as_uri()}?mode=rw", "this profile cannot be used"
        try:
            database = sqlite3.connect(uri, timeout=LOCK_WAIT, uri=True, isolation_level=None)
            with closing(database), database:
                database.text_factory = bytes.decode  # Its own error would quote the text.
                yield database
        except (_Damage, UnicodeError, sqlite3.Error) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise StorageError(f"{self._path}: {problem}: {error}") from None
            cause = "some text is not UTF-8" if isinstance(error, UnicodeError) else error
            raise StorageError(
                f"{self._path}: {problem}: it is damaged ({cause}); restore it or delete it"
            ) from None

    def _format(self, database: sqlite3.Connection) -> int:
        """Return the file's format version, or 0 if nothing has been written to it yet."""
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise StorageError(f"{self._path}: is of format {version}, which needs a later release")
        if version < 1 and database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise _Damage("it has no format")
        return version

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def owner(self) -> str | None:
        """Return the public key of the server's client that made the profile, if one did."""
        with naming(self._owner, "read"), suppress(FileNotFoundError):
            return self._owner.read_bytes().decode(errors="replace")
        return None

    def set_owner(self, key: str) -> None:
        with naming(self._path.parent, "written"):
            self._path.parent.mkdir(0o700, exist_ok=True)
        write_whole(self._owner, [key.encode()])

    def stamp(self) -> object:
        """Return a value that stays equal while the file is unchanged, unless just written."""
        try:
            status = self._path.stat()
        except OSError as error:
            return "missing" if isinstance(error, FileNotFoundError) else object()
        if abs(time.time() - status.st_mtime) <= _CLOCK_TICK:
            return object()
        return self._writes, status.st_ino, status.st_size, status.st_mtime_ns

    def read(self, place: Place, take: Callable[[Entry], object]) -> Place:
        """Call `take` on the entries after `place`, or on all if the edition has changed.

        Returns the new place. If it raises an error instead, the entries are not to be trusted.
        """
        try:
            with self._opened() as database:
                database.execute("BEGIN")
                if self._format(database):
                    return _scan(database, place, take)
        except StorageError:
            if self.exists():
                raise
        return Place()

    @contextmanager
    def writing(self) -> Iterator["Writer"]:
        """Open a transaction. All of its changes are on disk when the block ends, or else none."""
        self._writes += 1
        with naming(self._path.parent, "written"):
            self._path.parent.mkdir(0o700, exist_ok=True)
            with suppress(FileExistsError):
                open(self._path, "xb", opener=open_private).close()
        make_private(self._path)
        with self._opened() as database:
            _write_safely(database)
            database.execute("BEGIN IMMEDIATE")
            if not (version := self._format(database)):
                columns = "number INTEGER PRIMARY KEY, kind TEXT NOT NULL, text TEXT NOT NULL"
                database.execute(f"CREATE TABLE entries ({columns})")
                database.execute("CREATE INDEX lists ON entries (kind, text) WHERE kind != 'line'")
                database.execute("CREATE TABLE edition (token TEXT NOT NULL)")
                database.execute("INSERT INTO edition VALUES (?)", [secrets.token_hex(8)])
            if version < FORMAT:  # Format 1 only has fewer kinds.
                database.execute(f"PRAGMA user_version = {FORMAT}")
            writer = Writer(database)
            yield writer
            writer.seal()

    def compact(self) -> None:
        """Rewrite the file, in whose unused parts removed text may linger."""
        with self._opened() as database:
            _write_safely(database)
            database.execute("VACUUM")

    def delete(self) -> None:
        with naming(self._path, "deleted"):
            for suffix in ".sqlite", ".sqlite-journal", ".owner":
                self._path.with_suffix(suffix).unlink(missing_ok=True)


def _write_safely(database: sqlite3.Connection) -> None:
    """Overwrite what is deleted, and flush the folder too, so that no power cut undoes a commit."""
    for pragma in "secure_delete = ON", "synchronous = EXTRA", "fullfsync = ON":
        database.execute(f"PRAGMA {pragma}")


def _edition_and_seal(database: sqlite3.Connection) -> tuple[str, Place]:
    """Return the edition and stored checksum. A missing or outdated seal covers no entry."""
    edition, *_ = database.execute("SELECT token FROM edition").fetchone() or [None]
    seal = None
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'seal'").fetchone():
        seal = database.execute("SELECT edition, last, checksum FROM seal").fetchone()
    if type(edition) is not str or (seal and [*map(type, seal)] != [str, int, int]):
        raise _Damage("its edition is unreadable")
    return edition, Place(*seal) if seal and seal[0] == edition else Place(edition)


def _scan(database: sqlite3.Connection, place: Place, take: Callable[[Entry], object]) -> Place:
    edition, seal = _edition_and_seal(database)
    _, last, checksum = place if place.edition == edition else Place()
    sound = seal.last < last or seal == (edition, last, checksum)
    newer = "SELECT number, kind, text FROM entries WHERE number > ? ORDER BY number"
    for last, kind, text in database.execute(newer, [last]):  # noqa: B020
        if kind not in KINDS or type(text) is not str:
            raise _Damage("an entry is unreadable")
        checksum = zlib.crc32(f"{last} {kind} {len(text)} {text}".encode(), checksum)
        sound = sound or (last, checksum) == seal[1:]
        take((last, kind, text))
    if not sound:
        raise _Damage("it fails its checksum")
    return Place(edition, last, checksum)


class Writer:
    """Edits a profile. Changing an old entry starts a new edition, which readers read afresh."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._run, self._changed = database, database.execute, False

    def is_new(self, producer: str, seq: int) -> bool:
        """Note a numbered request, and return whether this is the first time."""
        self._run("CREATE TABLE IF NOT EXISTS receipts (request TEXT UNIQUE NOT NULL)")
        added = self._run("INSERT OR IGNORE INTO receipts VALUES (?)", [f"{seq} {producer}"])
        if added.rowcount:
            self._run("DELETE FROM receipts WHERE rowid <= ?", [(added.lastrowid or 0) - RECEIPTS])
        return bool(added.rowcount)

    def add(self, kind: str, text: str) -> None:
        listed = "SELECT 1 FROM entries WHERE kind != 'line' AND kind = ? AND text = ?"
        if kind == LINE or not self._run(listed, [kind, text]).fetchone():
            self._run("INSERT INTO entries (kind, text) VALUES (?, ?)", [kind, text])

    def listed(self, kind: str) -> list[Entry]:
        """Return the entries of a kind other than `LINE`, without reading the lines."""
        query = "SELECT number, kind, text FROM entries WHERE kind != 'line' AND kind = ?"
        return [row for row in self._run(query, [kind]) if type(row[2]) is str]

    def scan(self, take: Callable[[Entry], object]) -> None:
        """Call `take` on every entry."""
        _scan(self._database, Place(), take)

    def change(self, number: int, text: str | None) -> None:
        """Replace an entry's text, or remove the entry if `text` is None."""
        if not self._changed:
            self.scan(lambda _: None)  # Or the new seal could cover up old damage.
            self._run("UPDATE edition SET token = ?", [secrets.token_hex(8)])
            self._changed = True
        if text is None:
            self._run("DELETE FROM entries WHERE number = ?", [number])
        else:
            self._run("UPDATE entries SET text = ? WHERE number = ?", [text, number])

    def seal(self) -> None:
        """Extend the checksum over the new entries, or over all those of a new edition."""
        place = _scan(self._database, _edition_and_seal(self._database)[1], lambda _: None)
        self._run("CREATE TABLE IF NOT EXISTS seal (edition TEXT, last INTEGER, checksum INTEGER)")
        self._run("DELETE FROM seal")
        self._run("INSERT INTO seal VALUES (?, ?, ?)", place)
