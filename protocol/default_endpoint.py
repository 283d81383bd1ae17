"""Where a server listens, and its clients look, when no endpoint is given."""

import os
import stat
import tempfile
from pathlib import Path

from foreword.protocol.errors import InputError

_LONGEST_BASE = 64
"""Bytes in the temporary folder's path that still leave room for a socket's."""


def default_endpoint() -> str:
    """Return the endpoint of a socket in a folder that only this user can enter.

    Clients make and check the folder too, so that nobody else can put a server there for them.
    It is not in `XDG_RUNTIME_DIR`, which cron lacks, and which a logout takes from a live server.
    """
    base = tempfile.gettempdir()
    if len(os.fsencode(base)) > _LONGEST_BASE:
        base = "/tmp"
    folder = Path(base, f"foreword-{os.geteuid()}")
    try:
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise InputError(f"{folder}: cannot hold the server's socket: {error.strerror}") from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise InputError(
            f"{folder}: is not a folder that only you can enter, so it cannot hold the server's "
            "socket: remove it, set TMPDIR, or name an endpoint"
        )
    return f"ipc://{folder}/requests"
