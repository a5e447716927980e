"""The exit code of the commands that give a rejected file a result instead of stopping at it."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection

from inkwatch.errors import InkwatchError, Reason

_REJECTED_EXIT_CODE = 3


def add_strict_option(parser: ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help=f"exit with {_REJECTED_EXIT_CODE} if a file is rejected")


def get_exit_code(arguments: Namespace, reasons: Collection[Reason | None]) -> int:
    """Return the exit code after files were rejected for `reasons`. A path that cannot be opened is an error."""
    if Reason.UNREADABLE in reasons:
        raise InkwatchError("a path does not exist or cannot be opened; its result has the reason `unreadable`")
    return _REJECTED_EXIT_CODE if reasons and arguments.strict else 0
