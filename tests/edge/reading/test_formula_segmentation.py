"""Tests how the formulas of a page are separated from each other and from its ruling."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from inkwatch.config import Settings
from inkwatch.layout.analyzer import LayoutAnalyzer
from inkwatch.layout.scale import MM
from inkwatch.models import load_reader_models
from inkwatch.reading.formulas.components import list_connected_groups
from inkwatch.reading.formulas.reader import FormulaReader
from inkwatch.reading.formulas.segmentation import find_row_stacks
from inkwatch.scans.page import Scan
from inkwatch_engines.onnx_runtime import CpuDevice
from tests.support.synthetic_pages import render_formula_page

TEXTS = ["x+2=7+8+36", "6x+3=42+5x", "28+35=63"]


@pytest.fixture(scope="module")
def layout(models):
    gray, _ = render_formula_page(TEXTS)
    return LayoutAnalyzer(CpuDevice(1), models.layout).analyze_page(Scan(1, gray.shape[::-1], (300, 300), gray))


@pytest.fixture(scope="module")
def merged_layout(layout):
    """The layout of `TEXTS`, with lines so tall that all three overlap."""
    return replace(layout, lines=[replace(line, above=70, below=70) for line in layout.lines])


@pytest.fixture(scope="module")
def read_texts():
    reader = FormulaReader(CpuDevice(1), load_reader_models(Settings(analyses=["formulas"]))["formulas"])
    return lambda layout: [formula.latex.replace(" ", "") for formula in reader.read(layout.scan, lambda: layout)]


def replace_ink(layout, ink):
    return replace(layout, page=replace(layout.page, ink=ink))


def test_formula_reader_overlapping_lines_are_read_separately(merged_layout, read_texts):
    assert [len(stack.rows) for stack in find_row_stacks(merged_layout)] == [len(TEXTS)]
    assert read_texts(merged_layout) == TEXTS


@pytest.mark.parametrize("missing_index", range(len(TEXTS)))
def test_formula_reader_formula_without_a_line_is_read_in_order(layout, read_texts, missing_index):
    lines = [line for index, line in enumerate(layout.lines) if index != missing_index]
    assert read_texts(replace(layout, lines=lines)) == TEXTS


def test_formula_reader_symbols_past_the_end_of_a_line_are_read(layout, read_texts):
    lines = [replace(line, path=line.path[line.path[:, 0] < line.path[-1, 0] - 14 * MM]) for line in layout.lines]
    assert read_texts(replace(layout, lines=lines)) == TEXTS


def test_formula_reader_thin_skewed_frame_is_not_a_symbol(layout, read_texts):
    ink = layout.page.ink
    frame_x = min(line.path[0, 0] for line in layout.lines) - 3 * MM
    centers = frame_x + (np.arange(len(ink))[:, None] - 280) / 60
    frame = (200 * (1 - abs(np.arange(ink.shape[1]) - centers)).clip(0)).astype(np.uint8)
    assert read_texts(replace_ink(layout, cv2.max(ink, frame))) == TEXTS


def test_find_row_stacks_black_rule_through_crop_is_erased(merged_layout):
    ink = merged_layout.page.ink.copy()
    rule_y = int(sum(line.path[0, 1] for line in merged_layout.lines[:2]) / 2)
    ink[rule_y : rule_y + 2] = 255
    (stack,) = find_row_stacks(replace_ink(merged_layout, ink))
    (expected,) = find_row_stacks(merged_layout)
    assert stack.crop_rows(0, 3).image.ink.sum() == pytest.approx(expected.crop_rows(0, 3).image.ink.sum(), rel=0.01)


def test_find_row_stacks_speckled_page_has_only_the_rows_of_its_lines(layout):
    ink = layout.page.ink
    seeds = np.random.default_rng(0).random(ink.shape) < 0.003
    speckled = replace_ink(layout, cv2.max(ink, 255 * cv2.dilate(seeds.view(np.uint8), np.ones((10, 2), np.uint8))))
    channels = layout.maps.channels | {"formula": np.ones_like(layout.maps.channels["formula"])}
    stacks = find_row_stacks(replace(speckled, maps=replace(layout.maps, channels=channels)))
    assert sum(len(stack.rows) for stack in stacks) == len(TEXTS)


@pytest.mark.parametrize("seed", range(5))
def test_list_connected_groups_equals_transitive_closure(seed):
    is_adjacent = np.random.default_rng(seed).random((30, 30)) < 0.03
    is_adjacent |= is_adjacent.T | np.eye(30, dtype=bool)
    expected = {tuple(np.flatnonzero(row)) for row in np.linalg.matrix_power(is_adjacent, 30)}
    assert list(map(tuple, list_connected_groups(is_adjacent))) == sorted(expected)
