"""Runs the layout model under sahi's unmodified sliced prediction, as the baseline for Inkwatch's slicing."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction
from sahi.utils.compatibility import fix_full_shape_list, fix_shift_amount_list

from inkwatch.layout.analyzer import LayoutAnalyzer
from inkwatch.layout.lines import find_lines
from inkwatch.layout.scale import WORKING_DPI
from inkwatch.layout.slices import DetectionMaps
from inkwatch.scans.page import Scan
from inkwatch_engines.device import LocalDevice
from inkwatch_engines.ink import extract_ink
from inkwatch_engines.model import Model
from tools.bench.timing import TimeComparison, measure_min_seconds

_REPEAT_COUNT = 3


class _SahiAdapter(DetectionModel):
    """Adapts the layout model to sahi. Like sahi's own adapters, it resizes each slice to the model's input."""

    def __init__(self, device: LocalDevice, model: Model) -> None:
        super().__init__(load_at_init=False, device="cpu")
        self._device = device
        self._model = model

    def perform_inference(self, image: np.ndarray) -> None:
        self.perform_batch_inference([image])

    def perform_batch_inference(self, images: list[np.ndarray]) -> None:
        size = self._model.window_shape[::-1]
        inks = [
            extract_ink(cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA))
            for image in images
        ]
        self._images = images
        self._outputs = self._device.run(self._model, {"ink": np.stack(inks)[:, None] * np.float32(1 / 255)})["cells"]

    def _decode_predictions(self, output: np.ndarray, image: np.ndarray, **position: Any) -> list[ObjectPrediction]:
        """Return the lines in the model's `output` for the slice `image`. `position` locates the slice on the page."""
        metadata = self._model.metadata
        height, width = image.shape[:2]
        model_to_working_scale = WORKING_DPI / metadata["dpi"]
        channels = dict(zip(metadata["planes"], output, strict=True))
        for name in ("above", "below"):
            channels[name] = channels[name] * model_to_working_scale
        maps = DetectionMaps(channels, np.zeros((0, 4)), metadata["cell"] * model_to_working_scale)
        box_scale = np.tile(np.divide((width, height), self._model.window_shape[::-1]) / model_to_working_scale, 2)
        return [
            ObjectPrediction(np.multiply(line.box, box_scale).clip(0).tolist(), 0, "line", score=0.9, **position)
            for line in find_lines(maps)
        ]

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: Any = None, full_shape_list: Any = None
    ) -> None:
        shifts = fix_shift_amount_list(shift_amount_list)
        full_shapes = fix_full_shape_list(full_shape_list)
        self._object_prediction_list_per_image = [
            self._decode_predictions(output, image, shift_amount=shift, full_shape=full_shape)
            for output, image, shift, full_shape in zip(self._outputs, self._images, shifts, full_shapes, strict=True)
        ]


def time_line_detection(device: LocalDevice, model: Model, scans: Sequence[Scan]) -> TimeComparison:
    """Time the detection of lines in the decoded `scans`. The sahi baseline is given the correct slice size."""

    def detect_with_inkwatch() -> list[Any]:
        return [LayoutAnalyzer(device, model).analyze_page(scan) for scan in scans]

    adapter = _SahiAdapter(device, model)
    images = [cv2.cvtColor(scan.gray, cv2.COLOR_GRAY2RGB) for scan in scans]
    layouts = detect_with_inkwatch()

    def detect_with_sahi() -> None:
        for image, layout in zip(images, layouts, strict=True):
            height, width = (round(length * layout.dpi / model.metadata["dpi"]) for length in model.window_shape)
            prediction = get_sliced_prediction(image, adapter, height, width, batch_size=8, verbose=0)
            if layout.lines and not prediction.object_prediction_list:
                raise RuntimeError(f"sahi detected none of {len(layout.lines)} lines, which invalidates the timing")

    return TimeComparison(
        seconds=measure_min_seconds(detect_with_inkwatch, _REPEAT_COUNT),
        baseline_seconds=measure_min_seconds(detect_with_sahi, _REPEAT_COUNT),
    )
