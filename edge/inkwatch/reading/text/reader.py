"""Reads the text of a page, and gives each line to the recognizer of its script."""

from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean, median
from typing import TypeGuard

from inkwatch.config import Script, Settings
from inkwatch.layout.geometry import InkImage, crop_image
from inkwatch.protocol.results import TextLine
from inkwatch.reading.crops import extract_scan_ink, is_sheet
from inkwatch.reading.interface import LayoutProvider, Reader
from inkwatch.reading.strokes import binarize_text, is_drawing
from inkwatch.reading.text.character_reader import MAX_IMAGE_SIDE_PX, CharacterReader, crop_center_sample
from inkwatch.reading.text.line_finder import (
    MIN_PAGE_HEIGHT_PX,
    contains_center,
    find_crop_line,
    find_page_lines,
    group_components,
)
from inkwatch.reading.text.line_recognizer import LineReading, LineRecognizer
from inkwatch.reading.text.postprocessing import is_chinese
from inkwatch.reading.text.results import TextItem, build_line_items, build_unread_region
from inkwatch.reading.text.strips import LineRegion
from inkwatch.scans.page import Scan
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

_SCRIPT_SAMPLE_COUNT = 3  # the longest lines, which decide whether a page is read as Chinese first
_SCRIPT_SAMPLE_LENGTH = 5  # in line heights
_MIN_TRUSTED_CONFIDENCE = 0.65  # below this, other layouts and scripts are tried
_MIN_HAN_FRACTION = 0.15  # of the ink of a line, above which the Chinese reader is tried on it
_MIN_PAGE_CONFIDENCE = 0.55  # below this, the whole page is also read as Chinese
_MIN_HAN_CONFIDENCE = 0.4
_MIN_HAN_COVERAGE = 0.4  # of a line's length, by confident Chinese characters
_MAX_SMALL_PRINT_RATIO = 0.6  # of the height of the handwriting on the same page
_MIN_PAGE_SCORE_RATIO = 1.5  # by which an image must read better as a page than as one line
_MAX_CROP_LINE_HEIGHT_PX = 300  # In a higher line, `extract_ink` would take the inside of a stroke for shading.
_MAX_CROP_PIXEL_COUNT = 1_500_000  # a larger image that is not much wider than high is a page

type ReadAsHan = Callable[[CharacterReader], list[TextItem]]


def _measure_confidence(readings: Sequence[LineReading]) -> float:
    """Return the mean confidence of the lines, weighted by their lengths."""
    lengths = [reading.region.length for reading in readings]
    return fmean([reading.confidence for reading in readings], lengths) if sum(lengths) else 0.0


def _score_items(items: Sequence[TextItem]) -> float:
    """Return the number of characters, weighted steeply by the confidence of their lines."""
    return sum(len(item.characters) * item.confidence**4 for item in items if isinstance(item, TextLine))


def _is_chinese_text(item: TextItem) -> TypeGuard[TextLine]:
    return (
        isinstance(item, TextLine)
        and item.confidence > _MIN_HAN_CONFIDENCE
        and 2 * sum(map(is_chinese, item.text)) >= len(item.characters)
    )


def _may_be_other_script(item: TextItem) -> bool:
    """Return whether an item of the Chinese reader is a long line that it did not read as Chinese with confidence."""
    x0, y0, x1, y1 = item.box
    is_long = max(x1 - x0, y1 - y0) > 3 * min(x1 - x0, y1 - y0)
    return is_long and not (
        isinstance(item, TextLine) and item.script == "han" and item.confidence > _MIN_HAN_CONFIDENCE
    )


def _drop_repeated_lines(items: Sequence[TextItem]) -> list[TextItem]:
    """Drop each Chinese line that a longer or earlier one contains, because the crops of two regions may overlap."""
    kept_lines: list[TextLine] = []
    repeated_ids = set()
    chinese_lines = [item for item in items if isinstance(item, TextLine) and item.script == "han"]
    for line in sorted(chinese_lines, key=lambda line: -len(line.characters)):
        boxes = [character.box for kept in kept_lines if _overlaps(kept.box, line.box) for character in kept.characters]
        repeat_count = sum(any(contains_center(box, character.box) for box in boxes) for character in line.characters)
        if 2 * repeat_count > len(line.characters):
            repeated_ids.add(id(line))
        else:
            kept_lines.append(line)
    return [item for item in items if id(item) not in repeated_ids]


def _split_small_print(regions: Sequence[LineRegion]) -> tuple[list[LineRegion], list[LineRegion]]:
    """Return the lines to read, and the print that is much smaller than the handwriting, which belongs to the form."""
    heights = [region.height for region in regions if not region.is_print]
    min_height = _MAX_SMALL_PRINT_RATIO * median(heights) if len(heights) > 1 else 0
    is_small = [region.is_print and region.height < min_height for region in regions]
    return (
        [region for region, small in zip(regions, is_small, strict=True) if not small],
        [region for region, small in zip(regions, is_small, strict=True) if small],
    )


def _find_line_at_best_scale(scan: Scan, image: InkImage) -> tuple[InkImage, LineRegion | None]:
    """Return the ink of a crop turned on its long side and reduced if it is a close-up, and its only line, if any."""
    height, width = image.ink.shape
    quarter_turns = 1 if height > 2 * width else 0
    page = image.rotate_clockwise(quarter_turns)
    if _MAX_CROP_LINE_HEIGHT_PX < len(page.ink) < page.ink.shape[1] / 2:
        scale_factor = _MAX_CROP_LINE_HEIGHT_PX / 2 / len(page.ink)
        reduced = extract_scan_ink(scan, round(scale_factor * max(height, width))).rotate_clockwise(quarter_turns)
        if (region := find_crop_line(reduced)) and region.height > scale_factor * _MAX_CROP_LINE_HEIGHT_PX:
            return reduced, region
    return page, find_crop_line(page)


class TextReader:
    """The `Reader` of text in every script but `han`. Without `han_reader`, Chinese lines are listed as unread."""

    def __init__(self, recognizer: LineRecognizer, han_reader: CharacterReader | None) -> None:
        self._recognizer = recognizer
        self._han_reader = han_reader

    def read(self, scan: Scan, get_layout: LayoutProvider) -> list[TextItem]:
        image = extract_scan_ink(scan, MAX_IMAGE_SIDE_PX)
        read_as_han = cache(lambda reader: reader.read_image(scan, image))
        sample = crop_center_sample(image)
        if self._han_reader and self._is_mostly_han(sample, group_components(binarize_text(sample.ink))):
            han_items = read_as_han(self._han_reader)
            if any(map(_is_chinese_text, han_items)) and not any(map(_may_be_other_script, han_items)):
                return han_items  # this spares a Chinese page the layout network
        crop_items, is_trusted = ([], False) if is_sheet(scan) else self._read_crop(scan, image, read_as_han)
        if is_trusted:
            return crop_items
        layout = get_layout()
        regions = find_page_lines(layout.page, layout.maps, layout.lines)
        page_items = self.read_regions(scan, layout.page, regions, read_as_han)
        is_page = not crop_items or _score_items(page_items) > _MIN_PAGE_SCORE_RATIO * _score_items(crop_items)
        return page_items if is_page else crop_items

    def read_regions(
        self,
        scan: Scan,
        page: InkImage,
        regions: Sequence[LineRegion],
        read_as_han: ReadAsHan,
    ) -> list[TextItem]:
        """Read `regions` of `page`. `read_as_han` reads the whole page, and is called if the page may be Chinese."""
        if self._han_reader and self._is_mostly_han(page, regions):
            han_items = read_as_han(self._han_reader)
            if any(map(_is_chinese_text, han_items)):
                return self._replace_other_scripts(scan, page, regions, han_items)
        regions, small_print = _split_small_print(regions)
        readings = [self._recognizer.recognize_line(page, region) for region in regions]
        if 2 * sum(reading.region.is_upside_down for reading in readings) > len(readings):
            readings.reverse()
        items = [item for reading in readings for item in self._convert_reading(scan, page, reading)]
        items = _drop_repeated_lines(items)
        items += [build_unread_region(scan, page, region.box, "small_print") for region in small_print]
        if self._han_reader and _measure_confidence(readings) < _MIN_PAGE_CONFIDENCE:
            # The layout does not follow every vertical or curved Chinese line.
            han_items = read_as_han(self._han_reader)
            if _score_items(list(filter(_is_chinese_text, han_items))) > _score_items(items):
                return self._replace_other_scripts(scan, page, regions, han_items)
        return items

    def _read_crop(self, scan: Scan, image: InkImage, read_as_han: ReadAsHan) -> tuple[list[TextItem], bool]:
        """Read `scan` if it holds one line. Return the items, and whether no other attempt is needed."""
        height, width = image.ink.shape
        if height * width > _MAX_CROP_PIXEL_COUNT and max(height, width) < 2 * min(height, width):
            return [], False
        page, region = _find_line_at_best_scale(scan, image)
        if region is None or is_drawing(page.ink, region.height / 2):
            return [], False
        reading = self._recognizer.recognize_line(page, region)
        if self._han_reader and reading.han_fraction > _MIN_HAN_FRACTION:
            han_items = read_as_han(self._han_reader)
            if any(_is_chinese_text(item) and item.confidence > reading.confidence for item in han_items) or (
                reading.script == "han" and _score_items(han_items)
            ):
                return han_items, True
        is_trusted = reading.confidence > _MIN_TRUSTED_CONFIDENCE and len(reading.confidences) > 1
        return list(build_line_items(scan, page, reading)), is_trusted or len(page.ink) < MIN_PAGE_HEIGHT_PX

    def _is_mostly_han(self, page: InkImage, regions: Sequence[LineRegion]) -> bool:
        longest = sorted(regions, key=lambda region: region.length)[-_SCRIPT_SAMPLE_COUNT:]
        samples = (region.crop_middle(_SCRIPT_SAMPLE_LENGTH * region.height) for region in longest)
        return 2 * sum(self._recognizer.run_network(page, sample).script == "han" for sample in samples) > len(longest)

    def _convert_reading(self, scan: Scan, page: InkImage, reading: LineReading) -> Sequence[TextItem]:
        if self._han_reader and reading.han_fraction > _MIN_HAN_FRACTION:
            estimate = self._han_reader.estimate_scale(crop_image(page, reading.region.box))
            items = self._han_reader.read_at_scale(scan, estimate) if estimate else []
            if any(_is_chinese_text(item) and item.confidence > reading.confidence for item in items):
                return items
        return list(build_line_items(scan, page, reading))

    def _replace_other_scripts(
        self, scan: Scan, page: InkImage, regions: Sequence[LineRegion], han_items: list[TextItem]
    ) -> list[TextItem]:
        """Return `han_items`, in which the lines of `regions` that are not Chinese have been read again."""
        items = list(han_items)
        chinese_lines = list(filter(_is_chinese_text, han_items))
        for region in regions:
            box = page.to_pixel_box(region.box, scan.size)
            han_count = sum(
                is_chinese(character.text) and character.confidence > 0.7 and contains_center(box, character.box)
                for line in chinese_lines
                for character in line.characters
            )
            if han_count > _MIN_HAN_COVERAGE * region.length / region.height:
                continue
            reading = self._recognizer.recognize_line(page, region)
            is_trusted = reading.confidence > _MIN_TRUSTED_CONFIDENCE
            if is_trusted and not han_count:
                replaced = [index for index, item in enumerate(items) if contains_center(box, item.box)]
                index = replaced[0] if replaced else sum(item.box[1] < box[1] for item in items)
                items = [item for item in items if not contains_center(box, item.box)]
                items[index:index] = build_line_items(scan, page, reading)
            elif not any(_overlaps(box, item.box) for item in items):
                items.append(build_unread_region(scan, page, region.box, "low_confidence"))
        return items


def _overlaps(first: Sequence[float], second: Sequence[float]) -> bool:
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]


def create_text_reader(device: Device, models: Sequence[Model], script: Script) -> TextReader | CharacterReader:
    """Return the reader for `models`, which are those that `load_text_models` returns for `script`."""
    if "spelling" not in models[0].metadata:
        return CharacterReader(device, models)
    line_model, *han_models = models
    recognizer = LineRecognizer(device, line_model, script if script in ("latin", "cyrillic") else None)
    return TextReader(recognizer, CharacterReader(device, han_models) if han_models else None)


def create_reader(device: Device, models: Sequence[Model], settings: Settings) -> Reader:
    return create_text_reader(device, models, settings.text.script)
