"""A profile's file: an SQLite database of what one typist has typed, added, blocked and forgotten.

Each call opens it afresh, so any number of processes can share a profile, or delete it.
"""

import hashlib
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from foreword.engine.storage.files import naming
from foreword.protocol.errors import StorageError

FORMAT = 1
LINE, ADDED, BLOCKED, FORGOTTEN = "line", "added", "blocked", "forgotten"
_CLOCK_TICK = 0.05
"""Seconds. Two writes this close may leave a file with the same time."""

Entry = tuple[int, str, str]
"""A number, a kind and a text."""


class Journal:
    def __init__(self, state: Path, profile: str) -> None:
        # A name may hold any character, and some file systems ignore case.
        name = hashlib.sha256(profile.encode()).hexdigest()[:32]
        self._path = state.absolute() / "profiles" / f"{name}.sqlite"
        self._writes = 0

    @contextmanager
    def _opened(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            uri = f"{self._path.as_uri()}?mode={mode}"
            with (
                closing(sqlite3.connect(uri, 30, uri=True, isolation_level=None)) as database,
                database,
            ):
                yield database
        except sqlite3.Error as error:
            raise StorageError(f"{self._path}: this profile cannot be used: {error}") from None

    def _format(self, database: sqlite3.Connection) -> int:
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise StorageError(f"{self._path}: is of format {version}, which needs a later release")
        return version

    def stamp(self) -> object:
        """Equal stamps mean an unchanged file. A file that was written just now has none."""
        try:
            status = self._path.stat()
        except OSError:
            return object()
        settled = abs(time.time() - status.st_mtime) > _CLOCK_TICK
        return (
            (self._writes, status.st_ino, status.st_size, status.st_mtime_ns)
            if settled
            else object()
        )

    def read(self, edition: str, after: int) -> tuple[str, list[Entry]]:
        """The edition, and the entries after that number, or all if the edition is another."""
        newer = "SELECT number, kind, text FROM entries WHERE number > ? ORDER BY number"
        try:
            with self._opened("rw") as database:
                database.execute("BEGIN")
                if self._format(database):
                    (now,) = database.execute("SELECT token FROM edition").fetchone()
                    return now, database.execute(newer, [after * (now == edition)]).fetchall()
        except StorageError:
            if os.path.exists(self._path):
                raise
        return "", []

    @contextmanager
    def writing(self) -> Iterator["Writer"]:
        """All of the changes are on disk when the block ends, or else none."""
        self._writes += 1
        with naming(self._path.parent, "written"):
            self._path.parent.mkdir(0o700, exist_ok=True)
        with self._opened("rwc") as database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN IMMEDIATE")
            if not self._format(database):
                columns = "number INTEGER PRIMARY KEY, kind TEXT NOT NULL, text TEXT NOT NULL"
                database.execute(f"CREATE TABLE entries ({columns})")
                database.execute("CREATE INDEX lists ON entries (kind, text) WHERE kind != 'line'")
                database.execute("CREATE TABLE edition (token TEXT NOT NULL)")
                database.execute("INSERT INTO edition VALUES (?)", [secrets.token_hex(8)])
                database.execute(f"PRAGMA user_version = {FORMAT}")
            yield Writer(database)

    def compact(self) -> None:
        """Rewrite the file, in whose unused parts removed text may linger."""
        with self._opened("rw") as database:
            database.execute("VACUUM")

    def delete(self) -> None:
        with naming(self._path, "deleted"):
            for suffix in "", "-journal":
                self._path.with_name(self._path.name + suffix).unlink(missing_ok=True)


class Writer:
    """A change to an old entry starts a new edition, which readers must read from the start."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    def add(self, kind: str, text: str) -> None:
        listed = "SELECT 1 FROM entries WHERE kind != 'line' AND kind = ? AND text = ?"
        if kind == LINE or not self._run(listed, [kind, text]).fetchone():
            self._run("INSERT INTO entries (kind, text) VALUES (?, ?)", [kind, text])

    def entries(self, *kinds: str) -> list[Entry]:
        lists = "" if LINE in kinds else " WHERE kind != 'line'"
        rows = self._run("SELECT number, kind, text FROM entries" + lists)
        return [row for row in rows if row[1] in kinds]

    def change(self, number: int, text: str | None) -> None:
        """None removes the entry."""
        if text is None:
            self._run("DELETE FROM entries WHERE number = ?", [number])
        else:
            self._run("UPDATE entries SET text = ? WHERE number = ?", [text, number])
        self._run("UPDATE edition SET token = ?", [secrets.token_hex(8)])
