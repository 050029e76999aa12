"""Exit codes, and the errors that a user sees: a sentence and a hint."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FINDINGS = 1
    BAD_INPUT = 2
    STOPPED = 3
    CANNOT_RUN = 4
    INTERRUPTED = 130


class ForkError(Exception):
    exit_code = Exit.FINDINGS

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class BadInput(ForkError):
    """The command or a file is wrong, and the user can fix it."""

    exit_code = Exit.BAD_INPUT


class CannotRun(ForkError):
    """The machine is in the way: no index, no disk, no git, a held lock."""

    exit_code = Exit.CANNOT_RUN
