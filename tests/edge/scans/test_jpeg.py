"""Tests of strict JPEG decoding: unusual but valid streams are read, and streams that have lost data are rejected."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inkwatch.errors import Reason
from inkwatch.scans.integrity import ZERO_RUN
from inkwatch.scans.loader import read_pages
from tests.support.scan_files import (
    GRAY_IMAGE,
    PAGE,
    PAGE_SIZE,
    SPECKLED_IMAGE,
    assert_pages_match,
    build_pdf,
    build_pdf_image,
    encode_image,
    get_rejection_reason,
    overwrite_with_zeros,
)

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
END_MARKER = b"\xff\xd9"
# Optimized tables encode the blank paper of this page as zero runs.
OPTIMIZED_JPEG = encode_image("JPEG", optimize=True)
SPECKLED_JPEG = encode_image("JPEG", SPECKLED_IMAGE, optimize=True)
# `PAGE` in color, transcoded with `jpegtran -arithmetic`.
ARITHMETIC_JPEG = (FIXTURE_DIRECTORY / "arithmetic.jpg").read_bytes()


def set_header_height(content, height):
    offset = content.rindex(b"\xff\xc0\0") + 5
    return content[:offset] + height.to_bytes(2) + content[offset + 2 :]


def move_height_to_dnl_segment(content, header_height):
    return set_header_height(content, header_height)[:-2] + b"\xff\xdc\0\4" + PAGE_SIZE[1].to_bytes(2) + END_MARKER


@pytest.fixture(params=["bare", "pdf"])
def wrap_jpeg(request):
    """A function that returns a JPEG stream as a file of its own, or in a PDF."""
    return lambda content: content if request.param == "bare" else build_pdf(build_pdf_image(content))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "save_options", [{}, {"progressive": True}, {"subsampling": "4:2:2"}, {"keep_rgb": True, "subsampling": 0}]
)
def test_read_pages_jpeg_has_same_pixels_as_pillow(mode, save_options):
    colors = np.random.default_rng(0).integers(0, 256, (51, 67, 3), np.uint8)
    content = encode_image("JPEG", Image.fromarray(colors).convert(mode), **save_options)
    expected = Image.open(io.BytesIO(content))
    expected.draft("L", None)
    (page,) = read_pages(content)
    np.testing.assert_array_equal(page.gray, expected.convert("L"))


@pytest.mark.parametrize("header_height", [0, 400, 2800, 0xFFFF])
def test_read_pages_height_in_dnl_segment_is_used(wrap_jpeg, header_height):
    thumbnail = encode_image("JPEG", GRAY_IMAGE.resize((20, 30)))
    content = encode_image("JPEG", optimize=True, comment=thumbnail)
    assert_pages_match(wrap_jpeg(move_height_to_dnl_segment(content, header_height)), [PAGE])


@pytest.mark.parametrize("placeholder_height", [0, 0xFFFF])
def test_read_pages_pdf_supplies_height_that_jpeg_lacks(placeholder_height):
    assert_pages_match(build_pdf(build_pdf_image(set_header_height(OPTIMIZED_JPEG, placeholder_height))), [PAGE])


@pytest.mark.parametrize("placeholder_height", [0, 0xFFFF])
def test_read_pages_dnl_segment_supplies_height_that_pdf_lacks(placeholder_height):
    content = move_height_to_dnl_segment(OPTIMIZED_JPEG, placeholder_height)
    assert_pages_match(build_pdf(build_pdf_image(content, size=(PAGE_SIZE[0], placeholder_height))), [PAGE])


@pytest.mark.parametrize("placeholder_height", [0, 0xFFFF])
def test_read_pages_jpeg_ending_before_dnl_segment_is_truncated(placeholder_height):
    content = move_height_to_dnl_segment(SPECKLED_JPEG, placeholder_height)
    assert get_rejection_reason(content[: len(content) // 2]) == Reason.TRUNCATED


def test_read_pages_arithmetic_jpeg_is_read(wrap_jpeg):
    assert_pages_match(wrap_jpeg(ARITHMETIC_JPEG), [PAGE])


def test_read_pages_incomplete_arithmetic_jpeg_is_rejected(wrap_jpeg):
    for content in (ARITHMETIC_JPEG[:-40], ARITHMETIC_JPEG[:-40] + ZERO_RUN + END_MARKER):
        assert get_rejection_reason(wrap_jpeg(content)) in (Reason.DAMAGED, Reason.TRUNCATED)


def test_read_pages_unusual_sampling_is_accepted_but_hides_no_damage(wrap_jpeg):
    content = (FIXTURE_DIRECTORY / "sampling_3x1.jpg").read_bytes()  # `PAGE`, from `cjpeg -optimize -sample 3x1`
    assert ZERO_RUN in content
    assert_pages_match(wrap_jpeg(content).replace(b"DeviceGray", b"DeviceRGB "), [PAGE])
    assert get_rejection_reason(wrap_jpeg(content[:-2] + bytes(200) + content[-200:])) == Reason.DAMAGED


HARMLESS_DEVIATIONS = {
    "zeros before end marker": lambda content: content[:-2] + bytes(700) + END_MARKER,
    "spaces before end marker": lambda content: content[:-2] + b" " * 40 + END_MARKER,
    "fill bytes before end marker": lambda content: content[:-2] + b"\xff" * 40 + END_MARKER,
    "bytes between header segments": lambda content: content.replace(b"\xff\xc4", b"\0\7\xff\xc4", 2),
    "unknown jfif version": lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "zero scan parameters": lambda content: re.sub(rb"(?s)(\xff\xda\0\x08...)...", rb"\1" + bytes(3), content, count=1),
    "no end marker": lambda content: content[:-2],
    "trailer": lambda content: content + b"vendor data" + bytes(300) + b"\xff\xd8\xff\1",
}


@pytest.mark.parametrize("deviation", HARMLESS_DEVIATIONS)
def test_read_pages_harmless_deviation_is_accepted_but_hides_no_damage(wrap_jpeg, deviation):
    add_deviation = HARMLESS_DEVIATIONS[deviation]
    assert ZERO_RUN in OPTIMIZED_JPEG
    assert_pages_match(wrap_jpeg(add_deviation(OPTIMIZED_JPEG)), [PAGE])
    damaged_content = add_deviation(overwrite_with_zeros(SPECKLED_JPEG, len(SPECKLED_JPEG) // 2))
    assert get_rejection_reason(wrap_jpeg(damaged_content)) in (Reason.DAMAGED, Reason.TRUNCATED)


@pytest.mark.parametrize("kept_byte_count", [0, 2, 100])
@pytest.mark.parametrize("save_options", [{"optimize": True}, {"progressive": True}])
def test_read_pages_zeros_up_to_end_of_jpeg_are_rejected(wrap_jpeg, kept_byte_count, save_options):
    image = GRAY_IMAGE.copy()
    image.paste(SPECKLED_IMAGE.crop((0, 0, 600, 100)), (0, 700))
    content = encode_image("JPEG", image, **save_options)
    offset = len(content) // 2
    damaged_content = overwrite_with_zeros(content, offset, len(content) - offset - kept_byte_count)
    assert get_rejection_reason(wrap_jpeg(damaged_content)) in (Reason.DAMAGED, Reason.TRUNCATED)


def test_read_pages_jpeg_with_missing_or_repeated_block_is_damaged():
    for content in (SPECKLED_JPEG[:8192] + SPECKLED_JPEG[16384:], SPECKLED_JPEG[:16384] + SPECKLED_JPEG[8192:]):
        assert get_rejection_reason(content) == Reason.DAMAGED


def test_read_pages_progressive_jpeg_ending_between_scans_is_truncated():
    content = encode_image("JPEG", progressive=True)
    assert get_rejection_reason(content[: content.rindex(b"\xff\xc4")]) == Reason.TRUNCATED
