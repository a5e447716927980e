"""Generates the input files of the speed benchmark."""

import io
from collections.abc import Sequence
from functools import cached_property
from itertools import count, cycle, islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from tools.data.formulas import read_formula_records
from tools.data.holdout import is_holdout
from tools.data.transcripts import read_transcribed_scans
from tools.evaluate.formulas import FormulaRecord, fits_on_line, generate_answer_sheets, render_clean_image
from tools.evaluate.sums import generate_unseen_worksheets
from tools.evaluate.text import create_unseen_glyph_source
from tools.synth.scanner import scan_to_jpeg
from tools.synth.text.pages import TextComposer

_SEED = 2718  # This differs from every seed used for training, tuning or evaluation.
_DISTINCT_PAGE_COUNT = 20  # Larger inputs repeat these pages.
_A4_SHAPE_PX = (3508, 2480)
_A4_HEIGHT_INCHES = 11.69


class TempDirectoryFactory:
    """Creates numbered directories under `root_directory`, which the caller deletes."""

    def __init__(self, root_directory: Path) -> None:
        self._root_directory = root_directory
        self._indices = count()

    def create_empty(self) -> Path:
        """Return a new empty directory."""
        directory = self._root_directory / str(next(self._indices))
        directory.mkdir()
        return directory

    def create_with_scans(self, contents: Sequence[bytes], file_count: int) -> Path:
        """Return a new directory of `file_count` files that cycle through `contents`."""
        directory = self.create_empty()
        for index, content in enumerate(islice(cycle(contents), file_count)):
            unique_suffix = f"\n% {directory.name} {index}".encode()  # This prevents deduplication by hash.
            (directory / f"{index}.scan").write_bytes(content + unique_suffix)
        return directory


def _decode_first_page(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content)).convert("L")


def encode_repeated_pdf(content: bytes, page_count: int) -> bytes:
    """Return an A4 PDF that has `page_count` copies of the first page of the image file `content`."""
    page = _decode_first_page(content)
    dpi = page.height / _A4_HEIGHT_INCHES
    buffer = io.BytesIO()
    page.save(buffer, "PDF", save_all=True, append_images=[page] * (page_count - 1), resolution=dpi)
    return buffer.getvalue()


def encode_color_jpeg(content: bytes, megapixels: int) -> bytes:
    """Return the first page of the image file `content` as an A4 color JPEG, resized to `megapixels`."""
    page = _decode_first_page(content)
    scale_factor = (megapixels * 1e6 / (page.width * page.height)) ** 0.5
    page = page.resize((int(page.width * scale_factor), int(page.height * scale_factor)))
    dpi = round(page.height / _A4_HEIGHT_INCHES)
    buffer = io.BytesIO()
    page.convert("RGB").save(buffer, "JPEG", dpi=(dpi, dpi))
    return buffer.getvalue()


class ReaderInputs:
    """Lazily generates encoded images for each reader, from writers who are not in the training data."""

    def __init__(self, data_directory: Path, holdout_directory: Path, font_directory: Path) -> None:
        self._data_directory = data_directory
        self._holdout_directory = holdout_directory
        self._font_directory = font_directory

    @cached_property
    def formula_records(self) -> list[FormulaRecord]:
        return read_formula_records(max(self._holdout_directory.glob("formulas/*.jsonl.gz")))

    @cached_property
    def formula_crops(self) -> list[bytes]:
        rng = np.random.default_rng(_SEED)
        return [render_clean_image(rng, record) for record in self.formula_records]

    @cached_property
    def formula_pages(self) -> list[bytes]:
        papers = generate_answer_sheets(np.random.default_rng(_SEED), list(filter(fits_on_line, self.formula_records)))
        single_page_papers = (content for content, lines in papers if lines[-1]["page"] == 1)
        return list(islice(single_page_papers, _DISTINCT_PAGE_COUNT))

    @cached_property
    def worksheet_pages(self) -> list[bytes]:
        worksheets = generate_unseen_worksheets(
            self._data_directory, self._holdout_directory, self._font_directory, _DISTINCT_PAGE_COUNT, _SEED
        )
        return [cv2.imencode(".jpg", worksheet.gray)[1].tobytes() for worksheet in worksheets]

    @cached_property
    def chinese_pages(self) -> list[bytes]:
        rng = np.random.default_rng(_SEED)
        glyph_source = create_unseen_glyph_source(self._data_directory, self._holdout_directory, self._font_directory)
        compose_page = TextComposer(glyph_source, 0.3)
        return [
            scan_to_jpeg(rng, compose_page(rng, _A4_SHAPE_PX, rng.uniform(70, 95)).ink)
            for _ in range(_DISTINCT_PAGE_COUNT)
        ]

    @cached_property
    def french_pages(self) -> list[bytes]:
        pages = [
            page for page in read_transcribed_scans(self._data_directory / "pages/copiste") if is_holdout(page.writer)
        ]
        return [page.file.read_bytes() for page in pages[:_DISTINCT_PAGE_COUNT]]
