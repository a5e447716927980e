"""Compare results with a roster, and list every paper that was not checked whole."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from inkwatch.cli import options
from inkwatch.errors import SettingsError

if TYPE_CHECKING:
    from inkwatch.roster.reconciliation import Reconciliation

_UNRECONCILED_EXIT_CODE = 3


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="RESULTS", help="the output of `check --json` or of `export`"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--exam", dest="selected_exam", metavar="NAME", help="leave out the other exams' papers")
    options.add_settings_options(parser, "roster")


def run(arguments: Namespace) -> int:
    from inkwatch.cli.display import print_reconciliation
    from inkwatch.roster.reader import read_roster
    from inkwatch.roster.reconciliation import reconcile_results
    from inkwatch.roster.result_files import iter_current_results

    roster_path = options.resolve_settings(arguments).roster
    if roster_path is None:
        raise SettingsError("no roster is set: pass --roster FILE, or set `roster` in the --config file")
    roster = read_roster(roster_path)
    exam = arguments.selected_exam
    if exam is not None and not roster.has_exam(exam):
        raise SettingsError(f"--exam: the roster has no exam {exam!r}")
    reconciliation = reconcile_results(roster, iter_current_results(arguments.paths), exam)
    if arguments.json:
        print(_format_json(reconciliation))
    else:
        print_reconciliation(reconciliation)
    return 0 if reconciliation.is_complete else _UNRECONCILED_EXIT_CODE


def _format_json(reconciliation: Reconciliation) -> str:
    lists: dict[str, list[dict[str, object]]] = {
        status: [{"exam": paper.exam, "candidate": paper.candidate} for paper in papers]
        for status, papers in reconciliation.get_paper_lists().items()
    }
    lists["unassigned"] = [record._asdict() for record in reconciliation.unassigned]
    return json.dumps(lists, ensure_ascii=False)
