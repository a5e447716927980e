"""Print a station's stored results as JSON, one per line."""

from argparse import ArgumentParser, Namespace

from inkwatch.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="first_sequence", type=int, default=1, metavar="SEQUENCE", help="the first result; default: 1"
    )
    options.add_settings_options(parser, "state")


def run(arguments: Namespace) -> int:
    from inkwatch.station.health import open_ledger
    from inkwatch.station.outbox import iter_stored_results

    state_directory = options.resolve_settings(arguments).require_directory("state")
    with open_ledger(state_directory) as connection:
        for payload in iter_stored_results(connection, arguments.first_sequence):
            print(payload)
    return 0
