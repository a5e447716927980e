"""Units of measurement, and exact quantities with dimensions."""

from fractions import Fraction
from typing import NamedTuple

type Dimension = tuple[int, ...]  # the exponents of length, mass, time, calendar months and money

DIMENSIONLESS: Dimension = (0, 0, 0, 0, 0)
FEN = "fen"  # the currency unit 分, which needs a name of its own because 分 also means minute

# Each key lists the synonyms of one unit, and each value is its size in base units.
_LENGTH_UNITS = {
    "km 千米 公里": Fraction(1000),
    "m 米": Fraction(1),
    "dm 分米": Fraction(1, 10),
    "cm 厘米": Fraction(1, 100),
    "mm 毫米": Fraction(1, 1000),
}
_OTHER_UNITS: dict[Dimension, dict[str, int | Fraction]] = {
    DIMENSIONLESS: {"%": Fraction(1, 100), "个": 1, "十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8},
    (2, 0, 0, 0, 0): {"ha 公顷": 10_000},
    (3, 0, 0, 0, 0): {"L 升": Fraction(1, 1000), "mL 毫升": Fraction(1, 10**6)},
    (0, 1, 0, 0, 0): {"t 吨": 10**6, "kg 千克": 1000, "g 克": 1, "mg 毫克": Fraction(1, 1000)},
    (0, 0, 1, 0, 0): {"星期": 604_800, "天 日": 86_400, "h 时 小时": 3600, "min 分 分钟": 60, "s 秒": 1},
    (0, 0, 0, 1, 0): {"年": 12, "月 个月": 1},
    (0, 0, 0, 0, 1): {"元": 100, "角": 10, FEN: 1},
}


class UnsupportedExpressionError(ValueError):
    """The text is not an exercise that can be checked."""


class Quantity(NamedTuple):
    value: Fraction  # in base units
    dimension: Dimension = DIMENSIONLESS

    def get_comparable_value(self, other: Quantity) -> Fraction:
        """Return `value`. Raise `UnsupportedExpressionError` if `other` has a different dimension."""
        if self.dimension != other.dimension:
            raise UnsupportedExpressionError(f"dimensions {self.dimension} and {other.dimension} differ")
        return self.value

    def multiply_by(self, other: Quantity, exponent: int = 1) -> Quantity:
        """Return `self * other ** exponent`."""
        dimension = tuple(left + exponent * right for left, right in zip(self.dimension, other.dimension, strict=True))
        return Quantity(self.value * other.value**exponent, dimension)


def _build_unit_table() -> dict[str, Quantity]:
    units = {
        name: Quantity(Fraction(size), dimension)
        for dimension, sizes in _OTHER_UNITS.items()
        for names, size in sizes.items()
        for name in names.split()
    }
    for names, size in _LENGTH_UNITS.items():
        for power, chinese_prefix, ascii_suffix in [(1, "", ""), (2, "平方", "^2"), (3, "立方", "^3")]:
            for name in names.split():
                full_name = name + ascii_suffix if name.isascii() else chinese_prefix + name
                units[full_name] = Quantity(size**power, (power, 0, 0, 0, 0))
    return units


UNITS = _build_unit_table()
