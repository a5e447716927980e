"""Boxes, and ink images that track their transform to the coordinates of the scan."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from inkwatch.layout.image_ops import build_scale_matrix, rotate_image
from inkwatch.layout.scale import INK_LEVEL, WORKING_DPI
from inkwatch.protocol.results import PixelBox
from inkwatch.scans.page import Scan
from inkwatch_engines.device import Device, ImageHandle

type Box = tuple[float, float, float, float]

MAX_STEEP_SKEW_DEGREES = 45

_MAX_SKEW_DEGREES = 15
_MIN_SKEW_RADIANS = np.radians(1.9)  # line windows follow a smaller slope, which avoids blurring the page
_SKEW_STEP_DEGREES = 0.5
_MIN_SKEW_POINT_COUNT = 200
_MAX_SKEW_POINT_COUNT = 5000
_MIN_SHARPNESS_RATIO = 1.1  # scattered formulas and drawings align by chance at some angle, but by less than this


def get_corners(box: Box) -> np.ndarray:
    """Return the four corners of `box` as rows of x and y, clockwise from the top left."""
    x0, y0, x1, y1 = box
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], float)


def get_bounding_box(points: np.ndarray) -> Box:
    x0, y0 = points.min(0).tolist()
    x1, y1 = points.max(0).tolist()
    return x0, y0, x1, y1


def compute_overlap_ratios(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the intersection of each row of `boxes` with `box`, as a fraction of the smaller area."""
    intersections = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
    return intersections / np.minimum((boxes[:, 2:] - boxes[:, :2]).prod(1), (box[2:] - box[:2]).prod()).clip(1e-9)


def _measure_skew(ink: np.ndarray, max_skew_degrees: int) -> float:
    """Return the angle with the sharpest projection profile, in radians. Lines that descend have a positive angle."""
    mask = ink[::2, ::8] > INK_LEVEL
    indices = np.flatnonzero(mask)
    if len(indices) < _MIN_SKEW_POINT_COUNT:
        return 0.0
    points = np.divmod(indices[:: len(indices) // _MAX_SKEW_POINT_COUNT + 1], mask.shape[1])
    ys, xs = np.multiply(points, [[1], [4]]).astype(np.float32)  # both in units of two pixels
    angles = np.radians(np.arange(-max_skew_degrees, max_skew_degrees + 0.1, _SKEW_STEP_DEGREES))
    sharpness = []
    for angle in angles:
        rows = ys - xs * np.float32(np.tan(angle))
        profile = np.bincount(((rows - rows.min()) / 3).astype(np.intp))
        sharpness.append(profile @ profile)
    best_index = int(np.argmax(sharpness))
    is_skewed = sharpness[best_index] > _MIN_SHARPNESS_RATIO * sharpness[len(angles) // 2]
    return float(angles[best_index]) if is_skewed else 0.0


@dataclass(frozen=True)
class InkImage:
    """An image in which paper is 0 and darker ink has higher values."""

    ink: np.ndarray
    to_scan: np.ndarray  # the 3x3 matrix from points of `ink` to points of the scan
    device_image: ImageHandle = None  # the device's copy of `ink`, if there is one

    @property
    def is_mirrored(self) -> bool:
        """Whether the image is the scan rotated by `rotation` and then flipped from left to right."""
        return bool(np.linalg.det(self.to_scan) < 0)

    @property
    def rotation(self) -> int:
        """The clockwise rotation from the scan to the image, rounded to a multiple of 90 degrees."""
        down_x, down_y = self.to_scan[:2, 1]
        return round(math.atan2(down_x, down_y) / (math.pi / 2)) % 4 * 90

    def to_scan_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Transform rows of boxes to their bounding boxes in scan coordinates."""
        points = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ self.to_scan[:2, :2].T + self.to_scan[:2, 2]
        return np.hstack([points.min(1), points.max(1)])

    def to_pixel_boxes(self, boxes: np.ndarray, scan_size: tuple[int, int]) -> np.ndarray:
        """Transform rows of boxes to integer scan coordinates, clipped to `scan_size`."""
        return self.to_scan_boxes(boxes).round().clip(0, (*scan_size, *scan_size)).astype(int)

    def to_pixel_box(self, box: Box, scan_size: tuple[int, int]) -> PixelBox:
        """Transform one box to integer scan coordinates, clipped to `scan_size`."""
        x0, y0, x1, y1 = self.to_pixel_boxes(np.array([box]), scan_size)[0].tolist()
        return x0, y0, x1, y1

    def rotate_clockwise(self, quarter_turns: int) -> InkImage:
        """Rotate the image clockwise by `quarter_turns` (0 to 3) times 90 degrees."""
        if not quarter_turns:
            return self
        to_scan = self.to_scan
        for turn_index in range(quarter_turns):
            height = self.ink.shape[turn_index % 2]
            to_scan = to_scan @ np.array([[0, 1, 0], [-1, 0, height], [0, 0, 1]])
        return InkImage(rotate_image(self.ink, quarter_turns), to_scan)

    def mirror(self) -> InkImage:
        """Flip the image from left to right."""
        return InkImage(cv2.flip(self.ink, 1), self.to_scan @ [[-1, 0, self.ink.shape[1]], [0, 1, 0], [0, 0, 1]])

    def deskew(self, max_skew_degrees: int = _MAX_SKEW_DEGREES, extend_range: bool = False) -> InkImage:
        """Rotate the image so that its lines are horizontal. Return `self` if the skew is negligible.

        With `extend_range`, a skew over half of `max_skew_degrees` is measured again up to `MAX_STEEP_SKEW_DEGREES`.
        """
        skew = _measure_skew(self.ink, max_skew_degrees)
        if extend_range and abs(skew) > math.radians(max_skew_degrees / 2):
            skew = _measure_skew(self.ink, MAX_STEEP_SKEW_DEGREES)
        if abs(skew) < _MIN_SKEW_RADIANS:
            return self
        height, width = self.ink.shape
        rotation = cv2.getRotationMatrix2D((0, 0), np.degrees(skew), 1)
        x0, y0, x1, y1 = get_bounding_box(get_corners((0, 0, width, height)) @ rotation[:, :2].T)
        rotation[:, 2] = -x0, -y0
        ink = cv2.warpAffine(self.ink, rotation, (round(x1 - x0), round(y1 - y0)), flags=cv2.INTER_CUBIC)
        return InkImage(ink, self.to_scan @ np.linalg.inv(np.vstack([rotation, [0, 0, 1]])))


def crop_image(image: InkImage, box: Box) -> InkImage:
    """Return the part of `image` within `box`, which is at least one pixel."""
    x0, y0 = np.clip(np.round(box[:2]), 0, np.array(image.ink.shape[::-1]) - 1).astype(int)
    x1, y1 = np.maximum(np.round(box[2:]), (x0 + 1, y0 + 1)).astype(int)
    return InkImage(image.ink[y0:y1, x0:x1], image.to_scan @ np.array([[1, 0, x0], [0, 1, y0], [0, 0, 1]]))


def _resize_gray(gray: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize `gray` to within two pixels of `width` and `height`."""
    # OpenCV has a fast path for halving, and each halving leaves a quarter of the pixels for the general resize.
    while gray.shape[1] >= 2 * width - 1 > 1 and gray.shape[0] >= 2 * height - 1 > 1:
        even_sized = gray[: gray.shape[0] // 2 * 2, : gray.shape[1] // 2 * 2]
        gray = cv2.resize(even_sized, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if abs(gray.shape[1] - width) <= 2 and abs(gray.shape[0] - height) <= 2:
        return gray
    return cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA if gray.shape[1] > width else cv2.INTER_CUBIC)


def get_pixel_aspect(scan: Scan) -> float:
    """Return the height of a pixel of `scan` divided by its width."""
    return scan.dpi[0] / scan.dpi[1] if scan.dpi else 1


def resample_scan(scan: Scan, dpi: float) -> np.ndarray:
    """Resample the pixels of `scan`, whose horizontal resolution is `dpi`, to square pixels at `WORKING_DPI`."""
    width = max(1, round(scan.size[0] * WORKING_DPI / dpi))
    height = max(1, round(scan.size[1] * WORKING_DPI / dpi * get_pixel_aspect(scan)))
    return _resize_gray(scan.gray, width, height)


def extract_working_ink(device: Device, scan: Scan, dpi: float) -> InkImage:
    """Resample `scan` from the horizontal resolution `dpi` to `WORKING_DPI`, and extract its ink."""
    ink, device_image = device.extract_ink(resample_scan(scan, dpi))
    return InkImage(ink, build_scale_matrix(scan.size, ink), device_image)
