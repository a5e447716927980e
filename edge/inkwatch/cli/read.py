"""Read handwritten formulas into LaTeX, mark arithmetic, or read text."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from inkwatch.cli import options, rejections
from inkwatch.reader_registry import READER_SPECS

_ANALYSIS_BY_COMMAND = {spec.command: spec.analysis for spec in READER_SPECS.values()}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reader", choices=_ANALYSIS_BY_COMMAND)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="crops, pages or directories of them")
    parser.add_argument("--json", action="store_true", help="print one JSON object per file")
    parser.add_argument("--report", type=Path, metavar="DIR", help="draw the readings beside or on the handwriting")
    rejections.add_strict_option(parser)
    options.add_settings_options(parser, "device", "scales", "script")


def run(arguments: Namespace) -> int:
    from inkwatch.batch import BatchReader
    from inkwatch.cli.display import print_readings, show_progress
    from inkwatch.scans.discovery import find_scans

    settings = options.resolve_settings(arguments)
    files = find_scans(arguments.paths)
    reasons = set()
    with (
        closing(BatchReader(settings, _ANALYSIS_BY_COMMAND[arguments.reader], len(files))) as reader,
        show_progress(len(files)) as advance_progress,
    ):
        for readings in reader.read_files(files, arguments.report):
            if readings.reason:
                reasons.add(readings.reason)
            if arguments.json:
                print(readings.model_dump_json(), flush=True)
            else:
                print_readings(readings)
            advance_progress()
    return rejections.get_exit_code(arguments, reasons)
