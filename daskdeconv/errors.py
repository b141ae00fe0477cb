"""The errors that users are meant to read."""


class InputError(ValueError):
    """Bad input or usage. The message names the file and the cause; the command exits with status 2."""


class RunError(RuntimeError):
    """Good input, but the run could not finish (a full disk, a stalled cluster); exit status 1."""
