"""Evaluates and solves expressions with exact rational arithmetic."""

from collections.abc import Mapping
from fractions import Fraction
from math import isqrt

from inkwatch.reading.sums.parser import Node
from inkwatch.reading.sums.units import UNITS, Quantity, UnsupportedExpressionError

type Bindings = Mapping[Node | str, Fraction]  # values of variables by name, and values that replace nodes

# Sample points that are unlikely to be a root or a pole of any exercise.
PROBE_VALUES = (Fraction(1009, 307), Fraction(2003, 277), Fraction(5003, 431))

_MAX_EXPONENT = 64
_MAX_BIT_LENGTH = 1024
_MAX_DECIMAL_PLACES = 12
_SCHOOL_PI = Fraction("3.14")


def _compute_square_root(radicand: Quantity) -> Quantity:
    if radicand.value >= 0:
        root = Fraction(isqrt(radicand.value.numerator), isqrt(radicand.value.denominator))
        if Quantity(root**2) == radicand:
            return Quantity(root)
    raise UnsupportedExpressionError(f"{radicand.value} has no rational square root")


def _apply_operator(operator: str, left: Quantity, right: Quantity) -> Quantity:
    match operator:
        case "+":
            return Quantity(left.get_comparable_value(right) + right.value, left.dimension)
        case "-":
            return Quantity(left.get_comparable_value(right) - right.value, left.dimension)
        case "×":
            return left.multiply_by(right)
        case "÷" | "/":
            return left.multiply_by(right, exponent=-1)
        case _:  # "^"
            exponent = int(right.value)
            if right != Quantity(Fraction(exponent)) or abs(exponent) > _MAX_EXPONENT:
                raise UnsupportedExpressionError(f"exponent {right.value} is not an integer within ±{_MAX_EXPONENT}")
            return Quantity(Fraction(1)).multiply_by(left, exponent)


def evaluate_expression(node: Node, bindings: Bindings) -> Quantity:
    """Return the value of `node`. Raise `UnsupportedExpressionError` or `ZeroDivisionError` if it has none."""
    key = node.text if node.kind == "variable" else node
    if key in bindings:
        return Quantity(bindings[key])
    if node.kind in ("variable", "blank") and not node.children:
        raise UnsupportedExpressionError(f"{node.text or node.kind} has no value")
    if not node.children:
        return Quantity(_SCHOOL_PI if node.kind == "pi" else Fraction(node.text))
    operands = [evaluate_expression(child, bindings) for child in node.children]
    result = operands[0]
    if len(operands) == 2:
        result = _apply_operator(node.kind, *operands)
    elif node.kind == "unit":
        result = result.multiply_by(UNITS[node.text])
    elif node.kind == "-":
        result = Quantity(-result.value, result.dimension)
    elif node.kind == "√":
        result = _compute_square_root(result)
    bit_length = max(result.value.numerator.bit_length(), result.value.denominator.bit_length())
    if bit_length > _MAX_BIT_LENGTH:
        raise UnsupportedExpressionError(f"a value has {bit_length} bits (maximum {_MAX_BIT_LENGTH})")
    return result


def compute_difference(left: Node, right: Node, bindings: Bindings) -> Fraction:
    """Return `left - right` in base units. Both must have the same dimension."""
    return _apply_operator("-", evaluate_expression(left, bindings), evaluate_expression(right, bindings)).value


def solve_equation(left: Node, right: Node, unknown: Node | str) -> Fraction | None:
    """Solve `left = right` for `unknown`, if `left - right` has the form (ax + b) / (cx + d). Otherwise return None."""
    try:
        x0, x1, x2 = PROBE_VALUES
        y0, y1, y2 = (compute_difference(left, right, {unknown: x}) for x in PROBE_VALUES)
        # A function of this form preserves cross-ratios, so three samples determine its root.
        weight1 = (x0 - x2) * y2 * (y0 - y1)
        weight2 = (x0 - x1) * y1 * (y0 - y2)
        root = (x1 * weight1 - x2 * weight2) / (weight1 - weight2)
        return root if compute_difference(left, right, {unknown: root}) == 0 else None
    except ZeroDivisionError, UnsupportedExpressionError:
        return None


def format_number(value: Fraction, as_fraction: bool = False) -> str:
    """Format `value` as a decimal if it terminates and `as_fraction` is false, and otherwise as a fraction."""
    decimal_places = next(
        (count for count in range(_MAX_DECIMAL_PLACES + 1) if 10**count % value.denominator == 0), None
    )
    if not decimal_places or as_fraction:
        return str(value)
    integer_part, decimal_part = divmod(int(abs(value) * 10**decimal_places), 10**decimal_places)
    sign = "-" if value < 0 else ""
    return f"{sign}{integer_part}.{decimal_part:0{decimal_places}}"
