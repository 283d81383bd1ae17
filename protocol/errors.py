"""The failures that are reported to the user as one line."""

OUT_OF_MEMORY = (
    "out of memory; what was saved or acknowledged is safe. "
    "To bound the model, run again with --memory SIZE, such as --memory 256MB"
)


class ForewordError(Exception):
    """A failure whose message names its cause."""


class InputError(ForewordError):
    """A file or a setting cannot be used."""


class UnreadableModel(InputError, OSError):
    """A model's file is missing or cannot be used. KenLM raises an `OSError` for that."""


class DeviceError(ForewordError):
    """The device that was asked for is not there."""


class ProtocolError(ForewordError):
    """A frame is not a message of this protocol."""


class WorkerError(ForewordError):
    """A worker process failed or died."""


class StorageError(ForewordError):
    """A state directory is damaged, in use or cannot be written."""


class OutOfMemory(ForewordError, MemoryError):
    """A model in this process could not grow, and can no longer be used."""


class Unreachable(ForewordError):
    """The server does not answer, or refuses the key. A feed may or may not have been learnt."""


class Refused(ForewordError):
    """The server turned a request down, and changed nothing. `code` is the protocol's error."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message
