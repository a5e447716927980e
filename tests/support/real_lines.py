"""Composes pages from the scanned lines of real writers."""

import csv
from collections import defaultdict
from typing import NamedTuple

from PIL import Image

DPI = 300
PAGE_SIZE_PX = (2480, 3508)
MARGIN_PX = 160
LINE_PITCH_PX = 150


class ScannedLine(NamedTuple):
    image: Image.Image
    midline_y: int


def read_writers(directory, writer_count, line_count):
    """Return `line_count` lines of each of the first `writer_count` writers of a collection who have that many."""
    midlines_by_writer = defaultdict(list)
    with (directory / "index.csv").open(newline="") as index_file:
        for row in csv.DictReader(index_file):
            midlines_by_writer[row["writer"]].append(int(row["middle"]))
    names = sorted(name for name, midlines in midlines_by_writer.items() if len(midlines) >= line_count)
    writers = []
    for name in names[:writer_count]:
        lines = []
        with Image.open(directory / f"{name}.tif") as tiff:
            for frame_index, midline_y in enumerate(midlines_by_writer[name][:line_count]):
                tiff.seek(frame_index)
                lines.append(ScannedLine(tiff.convert("1"), midline_y))
        writers.append(lines)
    return writers


def compose_page(lines):
    """Paste the original ink of `lines` on an A4 page. Return the bitonal image and the position of each line."""
    page = Image.new("1", PAGE_SIZE_PX, "white")
    ground_truth = []
    for index, line in enumerate(lines):
        top = 2 * MARGIN_PX + index * LINE_PITCH_PX - line.midline_y
        box = (MARGIN_PX, top, MARGIN_PX + line.image.width, top + line.image.height)
        page.paste(0, box, mask=line.image.point(lambda value: 0 if value else 255))
        ground_truth.append({"page": 1, "box": box})
    return page, ground_truth
