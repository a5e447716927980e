"""Small scan files in each format, and assertions on their decoded pages."""

import io
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from inkwatch.errors import ScanError
from inkwatch.scans.loader import read_pages

PAGE_SIZE = (600, 900)
PAGE = np.full(PAGE_SIZE[::-1], 240, np.uint8)
PAGE[100:300, 50:200] = 20
GRAY_IMAGE = Image.fromarray(PAGE)
BITONAL_IMAGE = Image.fromarray(PAGE > 128)
DEEP_IMAGE = Image.fromarray(PAGE.astype(np.uint16) * 257)
# Noise makes the compressed data fill most of the file.
SPECKLED_IMAGE = Image.fromarray(np.where(np.random.default_rng(0).random(PAGE.shape) < 0.02, 20, PAGE))
SPECKLED_BITONAL_IMAGE = SPECKLED_IMAGE.point(lambda value: value > 128, "1")
FLIPPED_PAGE = PAGE[::-1]
FLIPPED_IMAGE = Image.fromarray(FLIPPED_PAGE)
PDF_GRAY_ENTRIES = "/ColorSpace/DeviceGray/BitsPerComponent 8"


class PdfStream(NamedTuple):
    dictionary_entries: str
    data: bytes


def encode_image(format_name, image=GRAY_IMAGE, page_count=1, **save_options):
    if page_count > 1:
        save_options |= {"save_all": True, "append_images": [image.copy() for _ in range(page_count - 1)]}
    buffer = io.BytesIO()
    # Pillow keeps the options of one save on the image, so a copy is saved.
    image.copy().save(buffer, format_name, **{"dpi": (200, 200), **save_options})
    return buffer.getvalue()


def build_pdf(*streams, operators="216 0 0 324 0 0 cm /A Do", page_entries="", resource_entries=""):
    """Return a page the size of `PAGE` at 200 dpi. `streams` are objects 5, 6 and so on; the first two are A and B."""
    bodies = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 216 324]/Contents 4 0 R{page_entries}"
        f"/Resources<</XObject<</A 5 0 R/B 6 0 R>>{resource_entries}>>>>".encode(),
    ]
    for entries, data in [PdfStream("", operators.encode()), *streams]:
        bodies.append(f"<<{entries}/Length {len(data)}>>\nstream\n".encode() + data + b"\nendstream")
    objects = b"".join(b"%d 0 obj\n%s\nendobj\n" % (number, body) for number, body in enumerate(bodies, 1))
    return b"%PDF-1.6\n" + objects + b"trailer<</Root 1 0 R/Size %d>>\n%%%%EOF" % (len(bodies) + 1)


def build_pdf_image(data, filter_name="DCTDecode", size=PAGE_SIZE, entries=PDF_GRAY_ENTRIES):
    return PdfStream(f"/Subtype/Image/Width {size[0]}/Height {size[1]}/Filter/{filter_name}{entries}", data)


def get_rejection_reason(content):
    with pytest.raises(ScanError) as error_info:
        list(read_pages(content))
    return error_info.value.reason


def assert_pixels_match(actual, expected):
    """Allow for the artifacts of lossy compression."""
    assert np.mean(abs(actual.astype(int) - expected) > 25) < 0.002


def assert_pages_match(content, expected_pages):
    pages = list(read_pages(content))
    assert [page.number for page in pages] == list(range(1, len(expected_pages) + 1))
    for page, expected in zip(pages, expected_pages, strict=True):
        assert_pixels_match(page.gray, expected)


def overwrite_with_zeros(content, offset, byte_count=512):
    return content[:offset] + bytes(len(content[offset : offset + byte_count])) + content[offset + byte_count :]
