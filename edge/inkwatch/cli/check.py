"""Check files or directories, without the daemon."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from inkwatch.cli import options, rejections


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print one JSON result per line")
    parser.add_argument(
        "--report",
        type=Path,
        metavar="DIR",
        help="draw each page with its passages and heat map, and chart a flagged paper's symbols",
    )
    rejections.add_strict_option(parser)
    options.add_settings_options(parser, "station", *options.CHECKING_OPTIONS)


def run(arguments: Namespace) -> int:
    from inkwatch.batch import BatchChecker
    from inkwatch.cli.display import print_results, show_progress
    from inkwatch.scans.discovery import find_scans

    settings = options.resolve_settings(arguments)
    files = find_scans(arguments.paths)
    results = []
    reasons = set()
    with closing(BatchChecker(settings, len(files))) as checker, show_progress(len(files)) as advance_progress:
        for classification in checker.check_files(files, arguments.report, advance_progress):
            if classification.result.verdict == "rejected":
                reasons.add(classification.result.reason)
            if arguments.json:
                print(classification.result.model_dump_json(), flush=True)
            else:
                results.append(classification.result)
    if not arguments.json:
        print_results(results)
    return rejections.get_exit_code(arguments, reasons)
