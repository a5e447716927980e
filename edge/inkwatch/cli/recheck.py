"""Check a station's papers again, after a new threshold, model or roster."""

import json
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from inkwatch.cli import options
from inkwatch.errors import InkwatchError

if TYPE_CHECKING:
    from inkwatch.protocol.results import Result
    from inkwatch.station.recheck import RecheckReport

_JSON_FIELDS = {"paper_id", "revision", "batch", "exam", "candidate", "verdict", "reason", "score"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--batch", metavar="NAME", help="only the papers of this batch and its subdirectories")
    parser.add_argument("--exam", dest="selected_exam", metavar="NAME", help="only the papers of this exam")
    parser.add_argument("--all", action="store_true", help="every paper, which is the default")
    parser.add_argument("--dry-run", action="store_true", help="list the changes, but store and send nothing")
    parser.add_argument(
        "--regroup",
        action="store_true",
        help="group the pages anew even if the rule is unchanged, or the roster lacks their exam or codes",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object for each paper")
    options.add_settings_options(parser, *(name for name in options.STATION_OPTIONS if name != "exam"))


def _describe_paper(result: Result) -> str:
    name = f"{result.exam}/{result.candidate}" if result.candidate else result.files[0].name
    return f"{result.paper_id} {name!r}"


def _print_text(report: RecheckReport, dry_run: bool) -> None:
    changed = [revision for revision in report.revisions if revision.has_changed]
    for revision in changed:
        result = revision.result
        previous = " + ".join(item.reason or item.verdict for item in revision.previous) or "new paper"
        print(f"{_describe_paper(result)}: {previous} -> {result.reason or result.verdict}")
    for result in report.skipped:
        print(f"{_describe_paper(result)}: skipped, because a scan cannot be read again")
    summary = f"{len(report.revisions)} papers rechecked, {len(changed)} changed, {len(report.skipped)} skipped"
    print(f"{summary}. This was a dry run: nothing was stored" if dry_run else summary)


def _print_json(report: RecheckReport) -> None:
    def describe_result(result: Result) -> dict[str, object]:
        return result.model_dump(mode="json", include=_JSON_FIELDS) | {"name": result.files[0].name}

    for revision in report.revisions:
        fields = {"changed": revision.has_changed, "skipped": False}
        previous = list(map(describe_result, revision.previous))
        print(json.dumps(describe_result(revision.result) | fields | {"previous": previous}))
    for result in report.skipped:
        print(json.dumps(describe_result(result) | {"changed": False, "skipped": True, "previous": []}))


def run(arguments: Namespace) -> int:
    from inkwatch.station.recheck import RecheckRequest
    from inkwatch.station.recheck_session import run_recheck

    request = RecheckRequest(arguments.batch, arguments.selected_exam, arguments.regroup)
    has_filter = (request.batch, request.exam) != (None, None)
    if arguments.all and has_filter:
        raise InkwatchError("--all cannot be combined with --batch or --exam")
    settings = options.resolve_settings(arguments)
    report = run_recheck(settings, request, has_config=arguments.config is not None, dry_run=arguments.dry_run)
    if has_filter and not report.selected_count:
        raise InkwatchError("no paper matches --batch and --exam. `inkwatch export` shows each paper's values")
    if arguments.json:
        _print_json(report)
    else:
        _print_text(report, arguments.dry_run)
    return 1 if report.skipped else 0
