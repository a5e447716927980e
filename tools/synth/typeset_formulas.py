"""Typesets formulas with Matplotlib's subset of LaTeX."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser

from tools.synth.sampling import choose_random

_MATH_FONTS = ("cm", "stix", "stixsans", "dejavuserif", "dejavusans")
_FONT_SIZE_PX = 64
_MAX_ATTEMPT_COUNT = 100


def typeset_random_formula(rng: np.random.Generator, latex_sources: Sequence[str]) -> np.ndarray:
    """Return the ink opacity of a random item of `latex_sources` in a random font of 64 pixels."""
    font = FontProperties(size=_FONT_SIZE_PX, math_fontfamily=choose_random(rng, _MATH_FONTS))
    for _ in range(_MAX_ATTEMPT_COUNT):
        latex = choose_random(rng, latex_sources).replace(r"\frac", r"\dfrac" if rng.random() < 0.7 else r"\frac")
        with suppress(ValueError):
            return np.array(MathTextParser("agg").parse(f"${latex}$", 72, font).image)
    raise ValueError(f"none of {_MAX_ATTEMPT_COUNT} formulas drawn from latex_sources can be typeset")
