import cv2
import numpy as np
import pytest

from inkwatch.layout.analyzer import LayoutAnalyzer
from inkwatch.layout.lines import find_regions
from inkwatch.scans.loader import read_pages
from inkwatch.scans.page import Scan
from inkwatch_engines.onnx_runtime import CpuDevice
from tools.synth import figures
from tools.synth.canvas import Canvas, LineStyle
from tools.synth.forms import FormRenderer
from tools.synth.scanner import simulate_scan
from tools.synth.synthetic_writer import SyntheticWriter

DPI = 200
PAPER_LEVEL = 245


@pytest.fixture(scope="module")
def analyze_image(models):
    device = CpuDevice(2)

    def analyze_with_new_analyzer(gray, dpi=DPI):
        scan = Scan(1, gray.shape[::-1], (dpi, dpi) if dpi else None, gray)
        return LayoutAnalyzer(device, models.layout).analyze_page(scan)

    return analyze_with_new_analyzer


@pytest.fixture(scope="module")
def page_and_line_centers(samples):
    path, lines = samples["clean"]
    return next(read_pages(path.read_bytes())).gray, compute_centers([line["box"] for line in lines])


def compute_centers(boxes):
    return np.reshape(boxes, (-1, 2, 2)).mean(1)


def compute_prose_centers(layout):
    boxes = np.array([line.box for line in layout.lines if line.kind == "prose"])
    return compute_centers(layout.page.to_scan_boxes(boxes))


@pytest.mark.parametrize(("dx", "dy"), [(0, 0), (37, 11), (411, 333), (90, 622)])
def test_analyzer_shifted_page_returns_shifted_lines(analyze_image, page_and_line_centers, dx, dy):
    gray, expected = page_and_line_centers
    layout = analyze_image(np.pad(gray, ((dy, 0), (dx, 0)), constant_values=PAPER_LEVEL))
    np.testing.assert_allclose(compute_prose_centers(layout) - (dx, dy), expected, atol=16)


@pytest.mark.parametrize("degrees", [-9, 4, 90, 180, 270, 185])
def test_analyzer_rotated_page_returns_rotation_and_scan_coordinates(analyze_image, page_and_line_centers, degrees):
    gray, centers = page_and_line_centers
    warp = cv2.getRotationMatrix2D((827, 1170), degrees, 1)
    warp[:, 2] += 473, 130
    layout = analyze_image(cv2.warpAffine(gray, warp, (2600, 2600), borderValue=PAPER_LEVEL))
    assert layout.rotation == round(degrees / 90) * 90
    np.testing.assert_allclose(compute_prose_centers(layout), centers @ warp[:, :2].T + warp[:, 2], atol=18)


def test_analyzer_missing_dpi_is_estimated_consistently_across_scales(analyze_image, page_and_line_centers):
    gray, expected = page_and_line_centers
    original_dpi_estimates = []
    for scale_factor in (0.6, 1, 2.4):
        resized = cv2.resize(gray[:1900], None, fx=scale_factor, fy=scale_factor, interpolation=cv2.INTER_AREA)
        layout = analyze_image(resized, dpi=None)
        np.testing.assert_allclose(compute_prose_centers(layout) / scale_factor, expected, atol=18)
        original_dpi_estimates.append(layout.dpi / scale_factor)
    assert max(original_dpi_estimates) / min(original_dpi_estimates) < 1.15
    assert original_dpi_estimates[1] == pytest.approx(DPI, rel=0.3)


@pytest.mark.parametrize("seed", range(6))
def test_analyzer_forms_drawings_and_strike_outs_are_not_handwriting(analyze_image, seed):
    rng = np.random.default_rng(seed)
    canvas = Canvas(DPI)
    renderer = FormRenderer(rng, canvas)
    renderer.draw_form(header_row_count=3)
    renderer.draw_paragraph(25, 80, 150, 3, 4)
    figures.draw_figure(rng, canvas, (50, 110, 120, 150))
    figures.strike_out_space(rng, canvas, (30, 180, 180, 270))
    layout = analyze_image(simulate_scan(rng, canvas, ("gray", "bitonal", "poor")[seed % 3]))
    assert [line.kind for line in layout.lines if line.kind in ("prose", "formula")] == []
    assert find_regions(layout.maps, "print")
    assert find_regions(layout.maps, "drawing")


def test_analyzer_bleed_through_returns_no_lines(analyze_image, page_and_line_centers):
    front, _ = page_and_line_centers
    back = PAPER_LEVEL - cv2.GaussianBlur(255 - front[:, ::-1], (0, 0), 1.5) // 6
    assert analyze_image(back).lines == []


def test_analyzer_booklet_with_small_writing_returns_lines_by_column(analyze_image):
    rng = np.random.default_rng(0)
    canvas = Canvas(DPI, 420, 297)
    writer = SyntheticWriter(10_001)
    for x in (15, 225):
        for row in range(6):
            line = writer.write_line(rng, "small writing must survive the slicing and the seams between the slices too")
            canvas.draw_line(line, LineStyle(3, size=17 / writer.x_height), x, 110 + 4.5 * row, 170)
    layout = analyze_image(simulate_scan(rng, canvas, "gray"))
    actual_mm = layout.page.to_scan_boxes(np.array([line.box for line in layout.lines])) * 25.4 / DPI
    expected_mm = np.array([element.box for element in canvas.elements])
    np.testing.assert_allclose(compute_centers(actual_mm)[:, 1], compute_centers(expected_mm)[:, 1], atol=1)
    np.testing.assert_allclose(actual_mm[:, ::2], expected_mm[:, ::2], atol=16)  # the length of a word


@pytest.mark.parametrize("shape", [(1, 1), (3, 4000), (4000, 3), (40, 40)])
@pytest.mark.parametrize("dpi", [None, 300])
def test_analyzer_degenerate_image_returns_no_lines(analyze_image, shape, dpi):
    assert analyze_image(np.full(shape, 200, np.uint8), dpi).lines == []
