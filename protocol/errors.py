"""The failures that are reported to the user as one line."""


class ForewordError(Exception):
    """A failure whose message names its cause."""


class InputError(ForewordError):
    """A file or a setting cannot be used."""


class DeviceError(ForewordError):
    """The device that was asked for is not there."""


class ProtocolError(ForewordError):
    """A frame is not a message of this protocol."""


class WorkerError(ForewordError):
    """A worker process failed or died."""
