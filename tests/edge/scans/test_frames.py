"""Tests that every page of a raster file is read, and that thumbnails and auxiliary images are not pages."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, TiffImagePlugin

from inkwatch.errors import Reason
from inkwatch.scans.discovery import find_scans
from inkwatch.scans.loader import read_pages
from tests.support.scan_files import (
    FLIPPED_IMAGE,
    FLIPPED_PAGE,
    GRAY_IMAGE,
    PAGE,
    assert_pages_match,
    assert_pixels_match,
    encode_image,
    get_rejection_reason,
    overwrite_with_zeros,
)

Tag = ExifTags.Base

# The HEIC files were encoded with x265 from `PAGE`, `FLIPPED_PAGE` and a crop of `SPECKLED_IMAGE`.
FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
SMALL_IMAGE = GRAY_IMAGE.resize((100, 150))


def encode_two_frames(format_name, second_image=FLIPPED_IMAGE, **save_options):
    return encode_image(format_name, save_all=True, append_images=[second_image.copy()], **save_options)


def encode_tiff_frames(*frames):
    """Return a TIFF of `frames`, each an image and its NewSubfileType."""
    buffer = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(buffer) as tiff:
        for image, subfile_type in frames:
            image.copy().save(tiff, "TIFF", tiffinfo={Tag.NewSubfileType: subfile_type})
            tiff.newFrame()
    return buffer.getvalue()


def encode_plain_pgm(page):
    return b"P2\n# P5 comment\n%d %d\n255\n" % page.shape[::-1] + " ".join(map(str, page.flat)).encode() + b"\n"


TWO_PAGE_FILES = {
    "paper.webp": encode_two_frames("WEBP", lossless=True, method=0),
    "paper.apng": encode_two_frames("PNG"),
    "paper.mpo": encode_two_frames("MPO"),
    "paper.pgm": encode_image("PPM") + encode_image("PPM", FLIPPED_IMAGE),
    "paper.heic": (FIXTURE_DIRECTORY / "two_pages.heic").read_bytes(),
}


@pytest.mark.parametrize("name", TWO_PAGE_FILES)
def test_read_pages_each_frame_is_a_page(name):
    assert_pages_match(TWO_PAGE_FILES[name], [PAGE, FLIPPED_PAGE])
    (page,) = read_pages(TWO_PAGE_FILES[name], {2})
    assert page.number == 2
    assert_pixels_match(page.gray, FLIPPED_PAGE)


@pytest.mark.parametrize("name", TWO_PAGE_FILES)
def test_read_pages_file_ending_in_last_frame_is_rejected(name):
    assert get_rejection_reason(TWO_PAGE_FILES[name][:-60]) in (Reason.TRUNCATED, Reason.DAMAGED)


def test_find_scans_discovers_every_format(tmp_path):
    files = TWO_PAGE_FILES | {"photo.dat": TWO_PAGE_FILES["paper.heic"]}
    for name, content in (files | {"batch.csv": b"P1 12,BM\n"}).items():
        (tmp_path / name).write_bytes(content)
    assert {path.name for path in find_scans([tmp_path])} == set(files)


@pytest.mark.parametrize("first_format", ["JPEG", "PNG", "WEBP", "BMP", "PPM", "PDF"])
@pytest.mark.parametrize("second_format", ["JPEG", "PNG", "TIFF", "PDF"])
def test_read_pages_concatenated_files_are_all_read(first_format, second_format):
    content = encode_image(first_format) + b"\n" + encode_image(second_format, FLIPPED_IMAGE)
    assert_pages_match(content, [PAGE, FLIPPED_PAGE])


@pytest.mark.parametrize(("format_name", "save_options"), [("TIFF", {"compression": "tiff_lzw"}), ("JPEG2000", {})])
def test_read_pages_concatenated_files_of_one_format_are_all_read(format_name, save_options):
    content = encode_image(format_name, **save_options) + encode_image(format_name, FLIPPED_IMAGE, **save_options)
    assert_pages_match(content, [PAGE, FLIPPED_PAGE])


def test_read_pages_netpbm_images_of_every_depth_are_all_read():
    page = PAGE[::10, ::10]
    images = [Image.fromarray(page > 128), Image.fromarray(page * np.uint16(257)), Image.fromarray(page).convert("RGB")]
    content = encode_plain_pgm(page) + b"".join(encode_image("PPM", image) for image in images) + encode_plain_pgm(page)
    assert_pages_match(content, [page] * 5)


def test_read_pages_mpo_ending_after_first_frame_is_truncated():
    content = TWO_PAGE_FILES["paper.mpo"]
    assert get_rejection_reason(content[: content.index(b"\xff\xd9") + 2]) == Reason.TRUNCATED


def test_read_pages_small_mpo_frame_is_a_page_unless_indexed_as_thumbnail():
    content = encode_two_frames("MPO", SMALL_IMAGE)
    assert_pages_match(content, [PAGE, np.asarray(SMALL_IMAGE)])
    entry = Image.open(io.BytesIO(content)).mpinfo[0xB002][1]
    content = content.replace(struct.pack("<LL", 0, entry["Size"]), struct.pack("<LL", 0x010001, entry["Size"]))
    assert_pages_match(content, [PAGE])
    assert_pages_match(content[: -entry["Size"]], [PAGE])


@pytest.mark.parametrize(
    ("primary_xmp", "appended_image", "appended_xmp"),
    [
        pytest.param(b"", SMALL_IMAGE, b"", id="preview"),
        pytest.param(b' hdrgm:Version="1.0"', FLIPPED_IMAGE, b'hdrgm:GainMapMax="2"', id="gain map"),
        pytest.param(b"", FLIPPED_IMAGE, b"<apdi:AuxiliaryImageType>", id="matte"),
        pytest.param(b"<Container:Directory>", FLIPPED_IMAGE, b"", id="depth map"),
    ],
)
def test_read_pages_auxiliary_jpeg_is_not_a_page(primary_xmp, appended_image, appended_xmp):
    content = encode_image("JPEG", xmp=primary_xmp) + encode_image("JPEG", appended_image, xmp=appended_xmp)
    assert_pages_match(content, [PAGE])


@pytest.mark.parametrize("subfile_types", [(2, 3), (3, 2), (3, 3), (0, 1), (1, 1)])
def test_read_pages_full_size_tiff_frame_marked_as_reduced_is_a_page(subfile_types):
    content = encode_tiff_frames(*zip([GRAY_IMAGE, FLIPPED_IMAGE], subfile_types, strict=True))
    assert_pages_match(content, [PAGE, FLIPPED_PAGE])


@pytest.mark.parametrize(
    ("subfile_type", "scale", "expected_page_count"), [(1, 2, 1), (3, 2, 2), (3, 10, 1), (0, 10, 2)]
)
def test_read_pages_small_tiff_frame_is_a_page_unless_it_is_a_thumbnail(subfile_type, scale, expected_page_count):
    content = encode_tiff_frames((GRAY_IMAGE.reduce(scale), subfile_type), (GRAY_IMAGE, 2))
    assert len(list(read_pages(content))) == expected_page_count


@pytest.mark.parametrize("child_subfile_type", [0, 1])
def test_read_pages_tiff_is_rejected_only_if_subifd_is_a_page(child_subfile_type):
    child_tags = {Tag.NewSubfileType: child_subfile_type, Tag.ImageWidth: 60}
    content = encode_image("TIFF", tiffinfo={Tag.SubIFDs: child_tags})
    if child_subfile_type:
        assert_pages_match(content, [PAGE])
    else:
        assert get_rejection_reason(content) == Reason.UNKNOWN_FORMAT


def test_read_pages_heic_rotation_is_applied_once_and_thumbnail_is_not_a_page():
    assert_pages_match((FIXTURE_DIRECTORY / "rotated.heic").read_bytes(), [np.rot90(PAGE, -1)])


def test_read_pages_zero_run_in_heic_is_rejected_unless_it_is_padding():
    content = (FIXTURE_DIRECTORY / "speckled.heic").read_bytes()
    assert len(list(read_pages(content + (1008).to_bytes(4) + b"free" + bytes(1000)))) == 1
    for offset in range(600, len(content) - 300, len(content) // 6):
        assert get_rejection_reason(overwrite_with_zeros(content, offset)) in (Reason.DAMAGED, Reason.TRUNCATED)
