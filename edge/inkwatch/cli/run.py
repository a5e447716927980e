"""Watch a directory, check each scan and publish the results."""

from argparse import ArgumentParser, Namespace

from inkwatch.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_settings_options(parser, *options.STATION_OPTIONS)


def run(arguments: Namespace) -> int:
    from inkwatch.station.daemon import run_daemon
    from inkwatch.station.health import explain_ledger_errors

    with explain_ledger_errors(options.resolve_settings(arguments).require_directory("state")):
        run_daemon(lambda: options.resolve_settings(arguments))
    return 0
