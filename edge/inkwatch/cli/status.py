"""Show a station's counts, backlog and problems."""

import json
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from inkwatch.cli import options

if TYPE_CHECKING:
    from inkwatch.station.health import StationHealth


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options.add_settings_options(parser, "state")


def _print_health(health: StationHealth) -> None:
    from inkwatch.grouping.single_pages import SINGLE_PAGE_WARNING

    if status := health.status:
        print(f"{status.station} is running; device: {status.device}; broker: {status.broker}")
        print(f"waiting  {status.waiting:7} files, besides {status.temporary} ignored entries, which `doctor` names")
    elif health.is_running:
        print("The station is running." if health.problems else "The station is starting.")
    else:
        print("The station is not running.")
    for group, group_counts in health.counts or ():
        terms = [f"{count} {kind}" for kind, count in group_counts if kind != "total"]
        print(f"{group:8} {group_counts.total:7} =", " + ".join(terms))
    if health.single_page_papers:
        print("WARNING:", SINGLE_PAGE_WARNING)
    for problem in health.problems:
        print("PROBLEM:", problem)


def run(arguments: Namespace) -> int:
    from inkwatch.station.health import read_health

    health = read_health(options.resolve_settings(arguments).require_directory("state"))
    if arguments.json:
        fields = {"running": health.is_running}
        for record in filter(None, (health.status, health.counts)):
            fields |= record.model_dump()
        print(json.dumps(fields | {"single_page_papers": health.single_page_papers, "problems": health.problems}))
    else:
        _print_health(health)
    return 1 if health.problems else 0
