"""Collect every station's results, and serve the review page."""

import getpass
import sys
from argparse import ArgumentParser, Namespace

from inkwatch.cli import options
from inkwatch.errors import InkwatchError, SettingsError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the server's settings and the login management options to `parser`."""
    options.add_settings_options(parser, "broker", "state", "database", "address", "port", "roster")
    login_options = parser.add_mutually_exclusive_group()
    login_options.add_argument(
        "--add-reviewer", metavar="NAME", help="prompt for a password, create or update the login, and exit"
    )
    parser.add_argument(
        "--role",
        choices=("reviewer", "supervisor", "expert"),
        help="the role for --add-reviewer; by default a new login is a reviewer, and an existing one keeps its role",
    )
    login_options.add_argument("--remove-reviewer", metavar="NAME", help="delete the login, and exit")


def _read_password() -> str:
    """Prompt twice on a terminal, or else read one line from standard input."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    password = getpass.getpass()
    if password != getpass.getpass("Repeat the password: "):
        raise InkwatchError("the passwords do not match")
    return password


def run(arguments: Namespace) -> int:
    """Run the server or change one login, and return the exit code."""
    try:
        from inkwatch.central import accounts, credentials, database, server
    except ModuleNotFoundError as error:
        raise SettingsError(f"{error.name} is missing: install Inkwatch with its extra, inkwatch[central]") from error

    if arguments.role and arguments.add_reviewer is None:
        raise SettingsError("--role needs --add-reviewer NAME")
    settings = options.resolve_settings(arguments)
    if arguments.add_reviewer is None and arguments.remove_reviewer is None:
        server.run_server(settings)
        return 0
    state_directory = settings.require_directory("state")
    engine = database.open_database(state_directory, settings.central.database)
    with engine.begin() as connection:
        if arguments.add_reviewer is not None:
            role = accounts.add_reviewer(connection, arguments.add_reviewer, _read_password(), arguments.role)
            confirmation = f"saved the login {arguments.add_reviewer!r}, with the role {role}"
        else:
            accounts.remove_reviewer(connection, arguments.remove_reviewer)
            confirmation = f"removed the login {arguments.remove_reviewer!r}"
    credentials.delete_stale_initial_password(state_directory, engine)
    print(confirmation)
    return 0
