"""Finding a server's other sockets from its `--bind` endpoint."""

from foreword.protocol.connection import Connection
from foreword.protocol.errors import InputError
from foreword.protocol.keys import Keys
from foreword.protocol.sockets import split_endpoint


def discover(name: str, endpoint: str, timeout: float, keys: Keys | None) -> str:
    """Return the endpoint at which this machine reaches a server's socket of this name."""
    connection = Connection(endpoint, timeout, keys)
    try:
        found: str | None = connection.send("stats").result()["endpoints"].get(name)
    finally:
        connection.close()
    if not found:
        raise InputError(f"{endpoint}: this server was started without --{name}")
    there, here = split_endpoint(found), split_endpoint(endpoint)
    if there["host"] in ("0.0.0.0", "[::]"):
        return f"tcp://{here['host'] or '127.0.0.1'}:{there['port']}"
    return found
