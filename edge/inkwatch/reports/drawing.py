"""Drawing primitives shared by all report images."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import cv2
import numpy as np

from inkwatch.protocol.results import PixelBox
from inkwatch.scans.page import Scan

type Color = tuple[int, int, int]  # BGR

RED = (40, 30, 215)
GREEN = (60, 150, 20)
BLUE = (200, 110, 20)
GRAY = (140, 140, 140)
AMBER = (40, 150, 255)
WHITE = (255, 255, 255)

_PAGE_LONGER_SIDE_PX = 1750
_MAX_PAGE_SCALE = 2
_HEADLINE_HEIGHT_PX = 44
_HEADLINE_BACKGROUND = (45, 45, 45)
_MAX_STEM_LENGTH = 50


def resize_scan(scan: Scan) -> tuple[np.ndarray, float]:
    """Return the scan at report size, and the factor from scan coordinates to its pixels."""
    scale = min(_MAX_PAGE_SCALE, _PAGE_LONGER_SIDE_PX / max(scan.size))
    size = [max(1, round(length * scale)) for length in scan.size]
    return cv2.resize(scan.gray, size, interpolation=cv2.INTER_AREA), scale


def scale_box(box: PixelBox, scale: float) -> list[int]:
    return [round(edge * scale) for edge in box]


def draw_text(image: np.ndarray, text: str, x: int, y: int, color: Color, font_scale: float) -> None:
    """Draw `text` with the left end of its baseline at (`x`, `y`)."""
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, font_scale, color, 1, cv2.LINE_AA)


def draw_box(image: np.ndarray, box: Sequence[int], color: Color, thickness: int = 1) -> None:
    cv2.rectangle(image, box[:2], box[2:], color, thickness)


def add_headline(image: np.ndarray, headline: str) -> np.ndarray:
    """Return a copy of `image` with a banner above it that shows `headline`."""
    image = cv2.copyMakeBorder(image, _HEADLINE_HEIGHT_PX, 0, 0, 0, cv2.BORDER_CONSTANT, value=_HEADLINE_BACKGROUND)
    draw_text(image, headline, x=12, y=30, color=WHITE, font_scale=0.7)
    return image


def encode_jpeg(image: np.ndarray, quality: int = 85) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def build_file_stem(input_name: str, identifier: str) -> str:
    """Return a safe stem for the report files of `input_name`. `identifier` separates inputs with the same stem."""
    safe_stem = re.sub(r"[^\w.-]", "_", PurePath(input_name).stem)[:_MAX_STEM_LENGTH]
    return f"{safe_stem}-{identifier[:6]}"
