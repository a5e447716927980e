"""The result of checking one exercise."""

from collections.abc import Sequence
from typing import NamedTuple

from inkwatch.protocol.results import UngradedReason

type StepResult = bool | None  # None is an estimate that a teacher may or may not accept


class CheckResult(NamedTuple):
    """The field names are those of `Exercise`, into which they are copied."""

    correct: bool | None
    expected: str | None = None
    wrong_step: int | None = None  # the number of the first wrong step after the question, from 1
    reason: UngradedReason | None = None  # set if and only if `correct` is None


NOT_UNDERSTOOD = CheckResult(correct=None, reason="not_understood")
UNREADABLE = CheckResult(correct=None, reason="unreadable")


def build_unanswered_result(expected: str | None) -> CheckResult:
    return CheckResult(correct=None, expected=expected, reason="unanswered")


def combine_steps(steps: Sequence[StepResult], expected: str | None, is_finished: bool = True) -> CheckResult:
    """Combine the results of an exercise's steps. A wrong step makes even an unfinished exercise wrong."""
    if False in steps:
        return CheckResult(correct=False, expected=expected, wrong_step=steps.index(False) + 1)
    if not is_finished:
        return build_unanswered_result(expected)
    if None in steps:
        return CheckResult(correct=None, expected=expected, reason="open_estimate")
    return CheckResult(correct=True, expected=expected)
