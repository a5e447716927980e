"""Fit the threshold to a site's own papers, nearly all of them clean."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from inkwatch.cli import options

if TYPE_CHECKING:
    from inkwatch.threshold_calibration import CalibrationSummary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="a directory of scans")
    parser.add_argument(
        "--out", type=Path, default=Path("calibration.json"), metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument("--decisions", type=Path, metavar="FILE", help="a JSON export from the review page")
    options.add_settings_options(parser, *options.CHECKING_OPTIONS)


def run(arguments: Namespace) -> int:
    from inkwatch.cli.display import show_progress
    from inkwatch.decisions import read_decisions
    from inkwatch.scans.discovery import find_scans
    from inkwatch.threshold_calibration import calibrate_threshold

    settings = options.resolve_settings(arguments)
    scan_paths = find_scans([arguments.directory])
    exported_papers = read_decisions(arguments.decisions) if arguments.decisions else []
    with show_progress(len(scan_paths)) as advance_progress:
        summary = calibrate_threshold(scan_paths, settings, arguments.out, advance_progress, exported_papers)
    for line in _format_summary(summary, settings.checking.flagged_per_thousand, has_decisions=bool(exported_papers)):
        print(line)
    print(f'To use it, set calibration = "{arguments.out.absolute()}" under [checking].')
    return 0


def _format_summary(summary: CalibrationSummary, flagged_per_thousand: float, has_decisions: bool) -> Iterator[str]:
    yield f"Scored {summary.clean_count} papers, for {flagged_per_thousand:g} clean papers flagged per thousand."
    if has_decisions:
        yield f"Decisions match {summary.decided_count} papers, and leave out {summary.excluded_count}."
    for label, evaluation in (("bundled", summary.bundled), ("site's", summary.site)):
        line = f"The {label} threshold, {evaluation.threshold:.4f}, flags {evaluation.flagged_clean_count} of them"
        if summary.two_hand_count:
            line += f", and {evaluation.flagged_two_hand_count} of the {summary.two_hand_count} known to have two hands"
        yield f"{line}."
    if summary.clean_count < summary.required_clean_count:
        yield (
            "These are too few to observe that rate, so it is extrapolated;"
            f" {summary.required_clean_count} would show it."
        )
