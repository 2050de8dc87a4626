"""Errors that a user can fix. Each message names the cause and, where there is one, the fix."""


class OnlinectrError(Exception):
    """A failed run."""


class UsageError(OnlinectrError, ValueError):
    """The options make no sense, whatever the log holds."""


class DataError(OnlinectrError, ValueError):
    """A log can't be read or learned from."""


class ModelError(OnlinectrError):
    """A model file can't be read or written."""


class OutputError(OnlinectrError):
    """An output other than the model can't be written."""


class Restart(DataError):
    """Later rows contradict what was inferred from the first ones.

    A run over files starts again with `options` added, and says `note`. A pipe can't, so it fails with the message.
    """

    def __init__(self, message: str, note: str, options: dict[str, object]) -> None:
        super().__init__(message)
        self.note = note
        self.options = options
