"""Time each pipeline stage on one core for each file format, and compare line detection with sahi."""

import argparse
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
from PIL import Image

from inkwatch.config import Settings
from inkwatch.features.extraction import FeatureExtractor
from inkwatch.features.records import FileFeatures
from inkwatch.grouping.papers import PageRef
from inkwatch.layout.analyzer import LayoutAnalyzer
from inkwatch.layout.geometry import extract_working_ink
from inkwatch.models import load_models
from inkwatch.pipeline import PaperClassifier
from inkwatch.scans.discovery import find_scans
from inkwatch.scans.loader import read_pages
from inkwatch.scans.page import Scan
from inkwatch_engines.onnx_runtime import CpuDevice
from tools.bench.sahi_baseline import time_line_detection
from tools.bench.timing import measure_min_seconds

# The Pillow image mode and the options of `Image.save` for each format.
_FILE_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    "JPEG": ("L", {"format": "JPEG", "quality": 85}),
    "JPEG, color": ("RGB", {"format": "JPEG", "quality": 85}),
    "PNG": ("L", {"format": "PNG"}),
    "G4 TIFF": ("1", {"format": "TIFF", "compression": "group4"}),
    "PDF of JPEGs": ("L", {"format": "PDF", "quality": 85}),
}
_MAX_FILE_COUNT = 8
_DEFAULT_DPI = 300


class _StageSeconds(NamedTuple):
    decoding: float
    ink_extraction: float
    layout: float
    embedding: float
    scoring: float


def _encode_scan(scan: Scan, mode: str, save_options: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(scan.gray).convert(mode, dither=Image.Dither.NONE).save(buffer, dpi=scan.dpi, **save_options)
    return buffer.getvalue()


def _time_stages(contents: Sequence[bytes]) -> _StageSeconds:
    """Time each stage on the encoded files `contents`. Stages that cannot run alone are timed by subtraction."""
    models = load_models()
    device = CpuDevice(1)
    classifier = PaperClassifier(Settings())
    extractor = FeatureExtractor(models, device)
    scans = [scan for content in contents for scan in read_pages(content)]

    def extract_features() -> list[FileFeatures]:
        return [
            FileFeatures("", "", "cpu", tuple(extractor.extract_features(read_pages(content)))) for content in contents
        ]

    papers = [(PageRef(features, 1),) for features in extract_features()]
    decoding_seconds = measure_min_seconds(lambda: [list(read_pages(content)) for content in contents])
    ink_seconds = measure_min_seconds(
        lambda: [extract_working_ink(device, scan, scan.dpi[0] if scan.dpi else _DEFAULT_DPI) for scan in scans]
    )
    ink_and_layout_seconds = measure_min_seconds(
        lambda: [LayoutAnalyzer(device, models.layout).analyze_page(scan) for scan in scans]
    )
    return _StageSeconds(
        decoding=decoding_seconds,
        ink_extraction=ink_seconds,
        layout=ink_and_layout_seconds - ink_seconds,
        embedding=measure_min_seconds(extract_features) - ink_and_layout_seconds - decoding_seconds,
        scoring=measure_min_seconds(lambda: [classifier.classify_paper(paper) for paper in papers]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="+", type=Path, help=f"scans with a dpi; page 1 of the first {_MAX_FILE_COUNT} is used"
    )
    paths = find_scans(parser.parse_args().paths)[:_MAX_FILE_COUNT]
    scans = [next(read_pages(path.read_bytes())) for path in paths]

    def format_ms_per_page(seconds: float) -> str:
        return f"{1000 * seconds / len(scans):.0f}"

    cv2.setNumThreads(1)
    print("| ms a page | Decode | Ink | Layout | Embed | Score | All | Times decoding |")
    print("|---|---|---|---|---|---|---|---|")
    for format_name, (mode, save_options) in _FILE_FORMATS.items():
        stage_seconds = _time_stages([_encode_scan(scan, mode, save_options) for scan in scans])
        total_seconds = sum(stage_seconds)
        cells = [format_ms_per_page(seconds) for seconds in (*stage_seconds, total_seconds)]
        print(f"| {format_name} | {' | '.join(cells)} | {total_seconds / stage_seconds.decoding:.1f} |")
    for thread_count in (1, 2):
        cv2.setNumThreads(thread_count)
        times = time_line_detection(CpuDevice(thread_count), load_models().layout, scans)
        print(
            f"line detection on {thread_count} threads: {format_ms_per_page(times.seconds)} ms per page;"
            f" sahi {format_ms_per_page(times.baseline_seconds)} ms, {times.speedup:.1f} times"
        )


if __name__ == "__main__":
    main()
