"""Which profiles a client's key may open."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from foreword.engine.suggest.profile_db import ProfileDb
from foreword.protocol.api import PREDICTING, READING, Call
from foreword.protocol.errors import Refused

Grants = Mapping[str, Sequence[str]]
"""Maps a client's public key to the names and patterns of the profiles that it may open."""

_FORBIDDEN = (
    "this key may not open this profile: use another name, or list this one in the file "
    "NAME.profiles beside the key's NAME.key on the server"
)


def check_access(grants: Grants, key: str | None, call: Call, database: ProfileDb) -> None:
    """Refuse a profile that the key was not granted and did not create.

    A key that writes to a new profile becomes its owner. A server without keys refuses nobody.
    """
    if key is None:
        return
    given = [each for each, names in grants.items() if _matches(names, call.profile)]
    if key in given or database.owner() == key:
        return
    # A name that is given to a key is kept for it. A key that is given all names keeps none.
    kept = any(
        _matches([name for name in grants[each] if name != "*"], call.profile) for each in given
    )
    if kept or database.owner() or database.exists():
        raise Refused("forbidden", _FORBIDDEN)
    if call.op not in PREDICTING and call.action not in READING:
        database.set_owner(key)


def _matches(patterns: Sequence[str], name: str) -> bool:
    return any(name == each or fnmatchcase(name, each) for each in patterns)
