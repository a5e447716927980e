import cv2
import numpy as np
import pytest

from inkwatch.features.barcodes import read_barcodes
from tools.synth.barcodes import render_barcode

DPI = 200
CODES = {"Code128": "0012345678905", "Code39": "A-7731", "ITF": "004417", "QRCode": "форма 2", "DataMatrix": "V/04"}


def build_page(*barcodes):
    """Return an A4 page with a title, registration marks, rows of print and a dark border, then `barcodes` below."""
    page = np.full((2339, 1654), 245, np.uint8)
    cv2.rectangle(page, (0, 0), (1653, 2338), 20, 70)
    cv2.putText(page, "ANSWER FORM 2", (300, 200), cv2.FONT_HERSHEY_SIMPLEX, 3, 30, 10)
    for index in range(6):
        page[260:300, 150 + 250 * index : 190 + 250 * index] = 30
        cv2.putText(page, "Illicit little mill 1110111 " * 3, (150, 360 + 45 * index), cv2.FONT_HERSHEY_PLAIN, 2, 30, 2)
    top = 700
    for barcode in barcodes:
        height, width = barcode.shape
        page[top : top + height, 200 : 200 + width] = np.clip(barcode, 30, 245)
        top += height + 70
    return page


@pytest.mark.parametrize("is_bilevel", [False, True])
@pytest.mark.parametrize(("quarter_turn_count", "skew_degrees"), [(0, 0), (1, 3), (2, -8), (3, 25)])
def test_read_barcodes_rotated_page_returns_every_format(quarter_turn_count, skew_degrees, is_bilevel):
    barcodes = [
        render_barcode(text, name, 6) if name in ("QRCode", "DataMatrix") else render_barcode(text, name)[:70]
        for name, text in CODES.items()
    ]
    transform = cv2.getRotationMatrix2D((827, 1170), skew_degrees, 1)
    page = cv2.warpAffine(build_page(*barcodes), transform, (1654, 2339), borderValue=245)
    page = np.rot90(cv2.GaussianBlur(page, (0, 0), 0.7), quarter_turn_count)
    if is_bilevel:
        page = np.where(page > 140, 255, 0).astype(np.uint8)
    assert read_barcodes(page, DPI) == tuple(sorted(CODES.values()))


@pytest.mark.parametrize(
    ("format_name", "module_px"), [("Code39", 10), ("Code128", 12), ("QRCode", 30), ("PDF417", 4), ("Aztec", 8)]
)
def test_read_barcodes_large_or_rare_code_is_read(format_name, module_px):
    assert read_barcodes(build_page(render_barcode("PATCHT", format_name, module_px)), DPI) == ("PATCHT",)


@pytest.mark.parametrize("dpi", [DPI / 2, DPI * 2])
def test_read_barcodes_wrong_dpi_still_reads_the_code(dpi):
    assert read_barcodes(build_page(render_barcode("4711")), dpi) == ("4711",)


@pytest.mark.parametrize("page", [build_page(), np.zeros((900, 600), np.uint8), np.zeros((3, 900), np.uint8)])
def test_read_barcodes_page_without_code_returns_nothing(page):
    assert read_barcodes(page, DPI) == ()
