"""Freehand strokes that are not text: plots, geometric figures and cross-outs. Lengths are in millimeters."""

import numpy as np

from tools.synth.canvas import Box, Canvas


def _generate_plot(rng: np.random.Generator) -> list[np.ndarray]:
    origin_x, origin_y = rng.uniform(0.1, 0.8, 2)
    x = np.linspace(0, 1, 50)
    y = np.sin(x * rng.uniform(2, 16) + rng.uniform(0, 6)) if rng.random() < 0.6 else 1 - 8 * (x - 0.5) ** 2
    x_axis = np.array([(0, origin_y), (1, origin_y), (0.96, origin_y - 0.03)])
    y_axis = np.array([(origin_x, 1), (origin_x, 0), (origin_x + 0.02, 0.05)])
    ticks = [np.array([(tick_x, origin_y - 0.03), (tick_x, origin_y + 0.03)]) for tick_x in rng.random(rng.integers(6))]
    return [x_axis, y_axis, *ticks, np.stack([x, 0.5 + y * rng.uniform(0.15, 0.45)], 1)]


def _generate_geometric_figure(rng: np.random.Generator) -> list[np.ndarray]:
    angles = np.linspace(0, 6.3, 60)
    circle = 0.5 + 0.48 * np.stack([np.cos(angles), np.sin(angles)], 1)
    vertices = circle[rng.choice(len(circle), 6, replace=False)]
    triangle = vertices[[0, 1, 2, 0]]
    chords = [vertices[rng.choice(len(vertices), 2, replace=False)] for _ in range(rng.integers(5))]
    paths = [triangle, *chords]
    if rng.random() < 0.6:
        paths.append(circle)
    return paths


def generate_figure_paths(rng: np.random.Generator) -> list[np.ndarray]:
    """Return the polylines of a random plot or geometric figure, approximately within the unit square."""
    return _generate_plot(rng) if rng.random() < 0.5 else _generate_geometric_figure(rng)


def draw_figure(rng: np.random.Generator, canvas: Canvas, box: Box) -> None:
    """Draw a random figure that fills `box`."""
    origin = np.array(box[:2])
    size = np.subtract(box[2:], box[:2])
    for path in generate_figure_paths(rng):
        canvas.draw_freehand_path(rng, origin + path * size)


def strike_out_space(rng: np.random.Generator, canvas: Canvas, box: Box) -> None:
    """Draw the Z with which an invigilator cancels unused answer space."""
    x0, y0, x1, y1 = box
    vertices = np.array([(x0, y0), (x1, y0), (x0, y1), (x1, y1)]) + rng.normal(0, 2, (4, 2))
    canvas.draw_freehand_path(rng, vertices, is_drawing=False)


def cross_out_word(rng: np.random.Generator, canvas: Canvas, x: float, midline_y: float) -> None:
    """Draw a horizontal zigzag of about a word's width, starting at `x`."""
    vertex_count = rng.integers(2, 8)
    xs = x + np.arange(vertex_count) % 2 * rng.uniform(8, 25)
    ys = midline_y + rng.normal(0, 0.8, vertex_count)
    canvas.draw_freehand_path(rng, np.stack([xs, ys], 1), is_drawing=False)
