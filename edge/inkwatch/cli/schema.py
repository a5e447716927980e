"""Print the JSON Schema of a result."""

import json
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """Add nothing: the command has no options."""


def run(arguments: Namespace) -> int:
    """Print the schema and return the exit code."""
    from inkwatch.protocol.results import build_result_schema

    print(json.dumps(build_result_schema(), indent=2))
    return 0
