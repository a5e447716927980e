"""Pen strokes labeled with their tokens, and the layout operations that combine them.

Lengths are in symbol heights, y points down, and y = 0 is the math axis, on which a minus sign lies.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class TokenStrokes:
    """One token and its ink.

    Attributes:
        token: The label. It is empty for ink that is not part of the text, such as an underline.
        points: The points of all strokes, concatenated. It is None for a structural token, which has no ink.
        stroke_ends: The index in `points` after the last point of each stroke.
        image: A bitmap that is drawn instead of strokes. `points` are then its corners, clockwise from the top left.
        is_printed: Whether the ink is print and not handwriting.
    """

    token: str
    points: np.ndarray | None = None
    stroke_ends: tuple[int, ...] = ()
    image: np.ndarray | None = None
    is_printed: bool = False

    @classmethod
    def from_strokes(cls, token: str, strokes: Sequence[np.ndarray], *, is_printed: bool = False) -> TokenStrokes:
        """Create an instance from one array of points per stroke."""
        stroke_ends = tuple(np.cumsum([len(stroke) for stroke in strokes]).tolist())
        return cls(token, np.concatenate(strokes), stroke_ends, is_printed=is_printed)

    @classmethod
    def from_image(
        cls, token: str, image: np.ndarray, box: Sequence[float], *, is_printed: bool = False
    ) -> TokenStrokes:
        """Create an instance that draws `image` stretched to `box`."""
        x0, y0, x1, y1 = box
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], np.float32)
        return cls(token, corners, (len(corners),), image, is_printed)

    def with_points(self, points: np.ndarray) -> TokenStrokes:
        # This is called for every token of every transform, where `dataclasses.replace` is too slow.
        return TokenStrokes(self.token, points, self.stroke_ends, self.image, self.is_printed)


@dataclass(frozen=True)
class Block:
    """A sequence of tokens in reading order, which is positioned as a unit."""

    elements: tuple[TokenStrokes, ...]

    @classmethod
    def join(cls, parts: Iterable[Block | str]) -> Block:
        """Concatenate `parts` without moving them. A string becomes a token without ink."""
        elements = []
        for part in parts:
            if isinstance(part, str):
                elements.append(TokenStrokes(part))
            else:
                elements += part.elements
        return cls(tuple(elements))

    @cached_property
    def box(self) -> np.ndarray:
        """The bounding box of the ink, as `(x0, y0, x1, y1)`."""
        points = np.concatenate([element.points for element in self.elements if element.points is not None])
        return np.concatenate([points.min(0), points.max(0)])

    @property
    def size(self) -> np.ndarray:
        """The width and height of `box`. Both are positive, so they are safe divisors."""
        return np.maximum(self.box[2:] - self.box[:2], 1e-3)

    @property
    def center(self) -> np.ndarray:
        return (self.box[:2] + self.box[2:]) / 2

    @property
    def tokens(self) -> list[str]:
        return [element.token for element in self.elements if element.token]

    def with_token(self, token: str) -> Block:
        """Return the elements that have ink, all relabeled as `token`."""
        return Block(tuple(replace(element, token=token) for element in self.elements if element.points is not None))

    def map_points(self, function: Callable[[np.ndarray], np.ndarray]) -> Block:
        """Return a copy in which `function` is applied to the points of each element that has ink, in order."""
        return Block(
            tuple(
                element if element.points is None else element.with_points(function(element.points))
                for element in self.elements
            )
        )

    def translate(self, x: float, y: float, scale: float | np.ndarray = 1.0) -> Block:
        """Return a copy that is scaled about the origin and then translated by (`x`, `y`)."""
        offset = np.array([x, y], np.float32)
        return self.map_points(lambda points: points * scale + offset)

    def scale_by(self, scale: float | np.ndarray) -> Block:
        """Return a copy that is scaled about the origin."""
        return self.translate(0, 0, scale)

    def fit_to_box(self, box: Sequence[float] | np.ndarray) -> Block:
        """Return a copy that is stretched to fill `box`."""
        scale = (np.subtract(box[2:], box[:2]) / self.size).astype(np.float32)
        x, y = box[:2] - self.box[:2] * scale
        return self.translate(x, y, scale)


def arrange_in_row(rng: np.random.Generator, blocks: Sequence[Block], gap: float) -> Block:
    """Position `blocks` from left to right, with vertical jitter and a mean spacing of `gap`."""
    placed = []
    x = 0.0
    for block in blocks:
        placed.append(block.translate(x - block.box[0], rng.normal(0, 0.06)))
        x += block.size[0] + gap * rng.uniform(0.4, 1.6)
    return Block.join(placed)


def build_fraction(rng: np.random.Generator, bar: Block, numerator: Block, denominator: Block) -> Block:
    """Stack `numerator` over `denominator`. `bar` is any horizontal stroke, and is stretched to fit them."""
    width = max(numerator.size[0], denominator.size[0]) * rng.uniform(0.95, 1.15) + rng.uniform(0, 0.6)
    thickness = min(bar.size[1], 0.25)
    gap_above, gap_below = thickness / 2 + rng.uniform(0.03, 0.4, 2)
    numerator_x, denominator_x = (
        (width - part.size[0]) * rng.normal(0.5, 0.15) - part.box[0] for part in (numerator, denominator)
    )
    return Block.join(
        [
            bar.fit_to_box([0, -thickness / 2, width, thickness / 2]).with_token("\\frac"),
            numerator.translate(numerator_x, -gap_above - numerator.box[3]),
            "over",
            denominator.translate(denominator_x, gap_below - denominator.box[1]),
            "frac_end",
        ]
    )


def attach_scripts(
    rng: np.random.Generator, base: Block, *, subscript: Block | None = None, superscript: Block | None = None
) -> Block:
    """Position a subscript and a superscript after the last element of `base`."""
    _, top, right, bottom = Block(base.elements[-1:]).box
    superscript_parts: list[Block | str] = []
    subscript_parts: list[Block | str] = []
    min_subscript_top = -np.inf
    if superscript:
        superscript_bottom = min(top + rng.normal(0.15, 0.17), rng.uniform(-0.25, 0))
        x = right + rng.normal(0.13, 0.09) - superscript.box[0]
        superscript_parts = ["^", superscript.translate(x, superscript_bottom - superscript.box[3]), "^end"]
        min_subscript_top = superscript_bottom + 0.15
    if subscript:
        subscript_top = max(min(bottom, 0.55) - rng.normal(0.22, 0.13), rng.uniform(0, 0.15), min_subscript_top)
        x = right + rng.normal(0.12, 0.09) - subscript.box[0]
        subscript_parts = ["_", subscript.translate(x, subscript_top - subscript.box[1]), "_end"]
    return Block.join([base, *subscript_parts, *superscript_parts])
