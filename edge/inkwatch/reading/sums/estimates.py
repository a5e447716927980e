"""Checks an approximation (≈), which is either a rounded value or a result computed from rounded operands."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import product
from math import ceil, floor, prod

from inkwatch.reading.sums.check_result import StepResult
from inkwatch.reading.sums.expressions import evaluate_expression
from inkwatch.reading.sums.parser import Node

_MAX_UNDECIDED_RELATIVE_ERROR = Fraction(1, 10)
_MAX_ESTIMATE_COUNT = 3000


def _round_half_away_from_zero(value: Fraction, step: Fraction) -> Fraction:
    magnitude = floor(abs(value) / step + Fraction(1, 2)) * step
    return magnitude if value >= 0 else -magnitude


def _list_rounding_steps(answer: Node, number: Node) -> list[Fraction]:
    """Return the steps to which `number` in `answer` may be rounded: 0.01 for 3.10, and 1, 10 or 100 for 400."""
    integer_digits, _, decimal_digits = number.text.partition(".")
    unit = abs(evaluate_expression(answer, {number: Fraction(1)}).value)
    trailing_zero_count = len(integer_digits.lstrip("0")) - len(integer_digits.strip("0"))
    exponents = [-len(decimal_digits)] if decimal_digits else range(trailing_zero_count + 1)
    return [unit * Fraction(10) ** exponent for exponent in exponents]


def _list_rounded_operands(value: Fraction) -> set[Fraction]:
    """Return the values that a student may substitute for the operand `value`."""
    digit_count = len(str(int(value)))
    steps = [10**exponent for exponent in range(max(0, digit_count - 3), digit_count)]
    operands = {value}
    operands.update(
        _round_half_away_from_zero(value, Fraction(step)) for step in [*steps, 10] if value >= 8 or step == 1
    )
    if digit_count > 2:
        operands.update([Fraction(floor(value / 10) * 10), Fraction(ceil(value / 10) * 10)])
    return operands - {Fraction(0)} or {Fraction(0)}


def _generate_estimates(question: Node) -> Iterator[Fraction]:
    numbers = question.find_nodes("number")
    choices = [_list_rounded_operands(Fraction(number.text)) for number in numbers]
    if prod(map(len, choices)) > _MAX_ESTIMATE_COUNT:
        return
    for values in product(*choices):
        with suppress(ZeroDivisionError):
            yield evaluate_expression(question, dict(zip(numbers, values, strict=True))).value


def check_estimate(question: Node, answer: Node) -> StepResult:
    """Check `question ≈ answer`. Return None if the answer is close but follows from no rounding rule."""
    estimate = evaluate_expression(answer, {})
    exact_value = evaluate_expression(question, {}).get_comparable_value(estimate)
    error = abs(estimate.value - exact_value)
    if error == 0:
        return True
    numbers = answer.find_nodes("number")
    steps = _list_rounding_steps(answer, numbers[0]) if len(numbers) == 1 else []
    if any(_round_half_away_from_zero(exact_value, step) == estimate.value for step in steps):
        return True
    if len(question.find_nodes("number")) == 1 or any("." in number.text for number in numbers):
        return False
    if estimate.value in _generate_estimates(question):
        return True
    # A dividend may be rounded to a multiple of the divisor, which gives a quotient with one significant digit.
    has_one_significant_digit = len(numbers) == 1 and len(numbers[0].text.strip("0")) == 1
    if question.kind == "÷" and has_one_significant_digit and error < Fraction(10) ** (len(numbers[0].text) - 1):
        return True
    return None if error <= _MAX_UNDECIDED_RELATIVE_ERROR * abs(exact_value) else False
