"""Which server a stream or a profile lives on. It depends on nothing but the name."""

import hashlib
import re

MAX_SERVERS = 256
_NUMBERED = re.compile(r"(.*?)([0-9]{0,9})", re.DOTALL)
_ROUNDS = 4


def server_of(name: str, servers: int) -> int:
    """Return a server's number, from 1.

    Names that end in consecutive numbers are dealt in turn, so that even a few are spread evenly.
    The deal starts afresh every few rounds, in case the numbers go up in steps.
    """
    found = _NUMBERED.fullmatch(name)
    assert found
    number = int(found[2] or 0)
    deal = f"{found[1]}\0{number // (_ROUNDS * servers)}".encode()
    return 1 + (int.from_bytes(hashlib.blake2b(deal, digest_size=8).digest()) + number) % servers
