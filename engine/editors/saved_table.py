"""The record of which words each saved file had: a table of digests in the profile's database.

There it is as private as the profile, is written in transactions, and is deleted with it.
"""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from foreword.engine.storage.files import PRIVATE
from foreword.engine.suggest.profile_db import FORGOTTEN, LOCK_WAIT, ProfileDb

MOST_WORDS = 2_000_000
"""Words that the table holds. Beyond this, the files that were saved longest ago are dropped."""
MOST_FILES = 10_000
_DIGEST = np.dtype("<u4")


class Version(NamedTuple):
    """The digests of a file's words as last saved, and of the words removed from it earlier."""

    words: list[int]
    removed: list[int]


class SavedTable(ProfileDb):
    """Reads and writes the digests of each saved file's words. Use it within `locked`."""

    def __init__(self, state: Path, profile: str) -> None:
        super().__init__(state, profile)
        self._lock = FileLock(state / "saving.lock", LOCK_WAIT, mode=PRIVATE)
        self._salt = b""
        self.forgotten = set[str]()
        """The profile's hashes of forgotten words."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the table if need be, and keep other editors from learning the same text."""
        with self._lock:
            with self.writing() as writer:
                self.forgotten = {text for *_, text in writer.listed(FORGOTTEN)}
            with self._opened() as database:
                run = database.execute
                run("BEGIN IMMEDIATE")
                run("CREATE TABLE IF NOT EXISTS saved (file BLOB UNIQUE, words BLOB, removed BLOB)")
                run("CREATE TABLE IF NOT EXISTS saved_salt (salt BLOB NOT NULL)")
                if not run("SELECT 1 FROM saved_salt").fetchone():
                    run("INSERT INTO saved_salt VALUES (?)", [secrets.token_bytes(16)])
                (self._salt,) = run("SELECT salt FROM saved_salt").fetchone()
            yield

    def digest(self, word: str) -> int:
        return int.from_bytes(self._hash(word)[: _DIGEST.itemsize])

    def _hash(self, text: str) -> bytes:
        data = text.encode(errors="surrogatepass")
        return hashlib.blake2s(data, digest_size=16, key=self._salt).digest()

    def version(self, uri: str) -> Version:
        with self._opened() as database:
            query = "SELECT words, removed FROM saved WHERE file = ?"
            row = database.execute(query, [self._hash(uri)]).fetchone() or (b"", b"")
        return Version(*(np.frombuffer(blob, _DIGEST).tolist() for blob in row))

    def other_files(self, uri: str) -> np.ndarray:
        """Return the digests of all other files' present and removed words, concatenated."""
        with self._opened() as database:
            query = "SELECT words, removed FROM saved WHERE file != ?"
            rows = database.execute(query, [self._hash(uri)])
            return np.frombuffer(b"".join(blob for row in rows for blob in row), _DIGEST)

    def store(self, uri: str, version: Version) -> None:
        blobs = [np.array(each, _DIGEST).tobytes() for each in version]
        with self._opened() as database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("REPLACE INTO saved VALUES (?, ?, ?)", [self._hash(uri), *blobs])
            sizes = "SELECT rowid, length(words) + length(removed) FROM saved ORDER BY rowid DESC"
            total = 0
            for files, (row, size) in enumerate(database.execute(sizes).fetchall(), 1):
                total += size // _DIGEST.itemsize
                if total > MOST_WORDS or files > MOST_FILES:
                    database.execute("DELETE FROM saved WHERE rowid = ?", [row])
