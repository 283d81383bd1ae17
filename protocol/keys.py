"""CURVE key files, in ZeroMQ's certificate format: NAME.key is public, NAME.key_secret is not."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import zmq.auth
from zmq.utils import z85

from foreword.protocol.errors import InputError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Keys:
    """A client's key pair and the server's public key, each encoded in Z85."""

    public: bytes
    secret: bytes = field(repr=False)
    server: bytes


def client_keys(key: PathLike | None, server_key: PathLike | None) -> Keys | None:
    if key is None and server_key is None:
        return None
    if key is None or server_key is None:
        raise InputError("a client needs both its own secret key and the server's public key")
    return Keys(*read_pair(key), read_public(server_key))


def read_public(path: PathLike) -> bytes:
    return _read(path)[0]


def read_pair(path: PathLike) -> tuple[bytes, bytes]:
    public, secret = _read(path)
    if secret is None:
        raise InputError(f"{path}: holds no secret key: give the file ending in .key_secret")
    return public, secret


def _read(path: PathLike) -> tuple[bytes, bytes | None]:
    try:
        keys = zmq.auth.load_certificate(Path(path))
        if any(len(z85.decode(key)) != 32 for key in keys if key is not None):
            raise ValueError
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'there is no such key file'}") from None
    except Exception:  # Z85 decoding raises several kinds.
        raise InputError(f"{path}: is not a key file made by 'foreword keygen'") from None
    return keys


def generate(name: str) -> tuple[str, str]:
    """Write a new pair, readable only by its owner. Returns the public and the secret file."""
    folder, stem = os.path.split(name)
    if not stem:
        raise InputError(f"'{name}': a key needs a name, such as keys/server")
    for path in f"{name}.key", f"{name}.key_secret":
        if os.path.lexists(path):
            raise InputError(f"{path}: refusing to overwrite a key")
    umask = os.umask(0o077)
    try:
        os.makedirs(folder or ".", exist_ok=True)
        return zmq.auth.create_certificates(folder, stem)
    except OSError as error:
        raise InputError(f"{name}.key: cannot be written: {error.strerror}") from None
    finally:
        os.umask(umask)
