"""Detects and classifies the characters of a page at one scale."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from inkwatch.layout.geometry import InkImage
from inkwatch.layout.image_ops import build_scale_matrix, resize_image
from inkwatch.reading.crops import normalize_contrast
from inkwatch.reading.text.backbone import STRIDE_PX, run_backbone
from inkwatch.reading.text.grid import (
    MAX_PAGE_SIDE_PX,
    MAX_PATCH_COUNT,
    PATCH_SIZE,
    CharacterDetections,
    compute_patch_sizes,
    compute_patch_taps,
    find_characters,
    suppress_overlaps,
)
from inkwatch.reading.text.postprocessing import is_chinese
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

_BORDER_PX = 16
_MIN_MEASURED_BOX_COUNT = 6
_MIN_MEASURED_BOX_CONFIDENCE = 0.5
_SCALE_ERROR_GAIN = 1.25  # the network underestimates the scale error
_MAX_THIN_BOX_FRACTION = 0.35  # of the character size
_THIN_BOX_MARGIN_FRACTION = 0.08
_THIN_BOX_INK_LEVEL = 70


@dataclass(frozen=True, kw_only=True)
class PageInference:
    """The networks' outputs for one page at one scale."""

    page: InkImage  # the backbone's input
    character_size: float  # the character size that was assumed, in pixels of the original page
    grid: np.ndarray
    detections: CharacterDetections
    probabilities: np.ndarray  # one row of class probabilities per detection
    log_scale_error: float  # the logarithm of the measured character size over the assumed one

    @property
    def mean_confidence(self) -> float:
        scores = self.detections.scores
        return float(scores @ self.probabilities.max(1) / (scores.sum() + 0.5))

    @property
    def measured_character_size(self) -> float:
        return self.character_size * float(np.exp(self.log_scale_error))


def _fit_thin_boxes(boxes: np.ndarray, ink: np.ndarray, character_size: float) -> np.ndarray:
    """Fit thin boxes to their ink, because an error of one or two pixels is large for a comma or a dash."""
    fitted_boxes = boxes.copy()
    is_thin = np.tile(boxes[:, 2:] - boxes[:, :2] < _MAX_THIN_BOX_FRACTION * character_size, 2)
    margins = _THIN_BOX_MARGIN_FRACTION * character_size * np.array([-1, -1, 1, 1])
    for index in np.flatnonzero(is_thin.any(1)):
        x0, y0, x1, y1 = (boxes[index] + margins).round().clip(0).astype(int)
        x, y, width, height = cv2.boundingRect((ink[y0:y1, x0:x1] > _THIN_BOX_INK_LEVEL).view(np.uint8))
        if 0 < width < x1 - x0 and 0 < height < y1 - y0:
            ink_box = (x0 + x, y0 + y, x0 + x + width, y0 + y + height)
            fitted_boxes[index] = np.where(is_thin[index], ink_box, boxes[index])
    return fitted_boxes


class CharacterRecognizer:
    """Runs the backbone and the character classifier."""

    def __init__(self, device: Device, backbone: Model, classifier: Model) -> None:
        self._device = device
        self._backbone = backbone
        self._classifier = classifier
        network_config = classifier.metadata["design"]
        self.charset: str = network_config["characters"]
        self.input_character_size: float = network_config["size"]  # in pixels
        self._min_patch_side = network_config["least_patch"]
        # In Chinese text, digits and letters are too small to indicate the scale.
        chinese_mask = np.array([is_chinese(character) for character in self.charset])
        self._is_full_size_class = chinese_mask if chinese_mask.any() else np.ones_like(chinese_mask)

    def run_networks(self, page: InkImage, character_size: float) -> PageInference:
        """Recognize the characters of `page`, assuming that they measure `character_size` pixels."""
        page = self._prepare_input(page, character_size)
        grid, features = run_backbone(self._device, self._backbone, page.ink)
        detections = find_characters(grid, self.input_character_size)
        probabilities = self._classify_detections(features, detections)
        detections = replace(detections, boxes=_fit_thin_boxes(detections.boxes, page.ink, self.input_character_size))
        is_kept = suppress_overlaps(detections, probabilities.max(1))
        detections = detections[is_kept]
        probabilities = probabilities[is_kept]
        return PageInference(
            page=page,
            character_size=character_size,
            grid=grid,
            detections=detections,
            probabilities=probabilities,
            log_scale_error=self._measure_log_scale_error(detections, probabilities),
        )

    def _prepare_input(self, page: InkImage, character_size: float) -> InkImage:
        max_scale_factor = (MAX_PAGE_SIDE_PX - 3 * _BORDER_PX) / max(page.ink.shape)
        scale_factor = min(self.input_character_size / character_size, max_scale_factor)
        ink = normalize_contrast(resize_image(page.ink, scale_factor, cv2.INTER_CUBIC))
        to_scan = page.to_scan @ build_scale_matrix(page.ink.shape[::-1], ink)
        padding = [(_BORDER_PX, _BORDER_PX + -side % STRIDE_PX) for side in ink.shape]
        return InkImage(np.pad(ink, padding), to_scan @ [[1, 0, -_BORDER_PX], [0, 1, -_BORDER_PX], [0, 0, 1]])

    def _classify_detections(self, features: np.ndarray, detections: CharacterDetections) -> np.ndarray:
        patch_sizes = compute_patch_sizes(detections.boxes, self._min_patch_side)
        cell_indices, weights = compute_patch_taps(detections.anchors, patch_sizes, features.shape[:2])
        feature_count = features.shape[2]
        cell_features = features.reshape(-1, feature_count)
        batches = [np.zeros((0, len(self.charset)), np.float32)]
        for start in range(0, len(detections), MAX_PATCH_COUNT):
            batch = slice(start, start + MAX_PATCH_COUNT)
            samples = weights[batch, :, None] @ cell_features[cell_indices[batch]]
            patches = samples.reshape(-1, PATCH_SIZE, PATCH_SIZE, feature_count)
            batches.append(self._device.run(self._classifier, {"patches": patches})["chances"])
        return np.concatenate(batches)

    def _measure_log_scale_error(self, detections: CharacterDetections, probabilities: np.ndarray) -> float:
        """Measure the boxes of confident characters or, if there are too few, use the network's own estimate."""
        if not len(detections):
            return 0.0
        is_confident = probabilities.max(1) > _MIN_MEASURED_BOX_CONFIDENCE
        boxes = detections.boxes[is_confident & self._is_full_size_class[probabilities.argmax(1)]]
        if len(boxes) < max(_MIN_MEASURED_BOX_COUNT, len(detections) / 5):
            return _SCALE_ERROR_GAIN * float(np.median(detections.log_scale_errors))
        box_sizes = np.sqrt((boxes[:, 2:] - boxes[:, :2]).clip(1).prod(1))
        return float(np.log(np.median(box_sizes) / self.input_character_size))
