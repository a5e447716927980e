"""Test everything that a station needs, and say how to fix each failure."""

from argparse import ArgumentParser, Namespace

from inkwatch.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_settings_options(parser, *options.STATION_OPTIONS)


def run(arguments: Namespace) -> int:
    from inkwatch.station.doctor import run_diagnostics

    exit_code = 0
    for diagnostic in run_diagnostics(options.resolve_settings(arguments)):
        print(f"{diagnostic.level:5} {diagnostic.subject:15} {diagnostic.message}", flush=True)
        if diagnostic.level == "FAIL":
            exit_code = 1
    return exit_code
