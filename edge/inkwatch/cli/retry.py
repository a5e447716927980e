"""Make the station read rejected files again."""

from argparse import ArgumentParser, Namespace

from inkwatch.cli import options
from inkwatch.errors import InkwatchError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="file names as in results; default: all rejected files"
    )
    options.add_settings_options(parser, "state")


def run(arguments: Namespace) -> int:
    from inkwatch.station.health import open_ledger
    from inkwatch.station.ledger import request_retries

    state_directory = options.resolve_settings(arguments).require_directory("state")
    with open_ledger(state_directory) as connection:
        queued_names = request_retries(connection, arguments.names)
    print(f"{len(queued_names)} to be read again", *map(repr, queued_names), sep="\n")
    if unknown_names := set(arguments.names) - set(queued_names):
        raise InkwatchError(f"no rejected file is named {', '.join(map(repr, sorted(unknown_names)))}")
    return 0
