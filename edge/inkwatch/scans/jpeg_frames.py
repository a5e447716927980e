"""Finds the pages among the images of a JPEG file.

An MPO file lists further images in an index. Cameras use that index, or the bytes after the first image, also for
previews, HDR gain maps and depth maps, which are not pages.
"""

import re
from collections.abc import Generator

from inkwatch.scans.conversion import convert_to_scan
from inkwatch.scans.integrity import build_missing_data_error, build_truncated_error
from inkwatch.scans.jpeg import JpegStream, decode_jpeg, parse_jpeg
from inkwatch.scans.page import PageSelector, Scan, check_pixel_count

_IMAGE_START_PATTERN = re.compile(rb"\xff\xd8\xff")
_ADJACENT_IMAGE_PATTERN = re.compile(rb"[\0\s\xff]*?(?=\xff\xd8\xff)")
_MP_ENTRY_TAG = 0xB002
# Metadata of Android, Apple and ISO 21496 images.
_AUXILIARY_IMAGE_PATTERN = re.compile(rb"hdrgm:GainMap|apdi:AuxiliaryImageType|urn:iso:std:iso:ts:21496")
_PHONE_PHOTO_PATTERN = re.compile(rb"Container:Directory|hdrgm:Version|Apple iOS|urn:iso:std:iso:ts:21496")
_MAX_PREVIEW_SCALE = 0.5


def read_jpeg(content: bytes, selector: PageSelector) -> Generator[Scan, None, int]:
    """Decode the first image and the pages that it indexes, and return the offset after its last related image."""
    streams, end_offset = _find_page_streams(content)
    for page_number, stream in selector.select_pages(streams):
        check_pixel_count(page_number, *stream.header.size)
        image = decode_jpeg(stream)
        if image is None:
            raise build_missing_data_error(page_number) if stream.has_end_marker else build_truncated_error()
        yield convert_to_scan(image, page_number)
    return end_offset


def _find_page_streams(content: bytes) -> tuple[list[JpegStream], int]:
    primary = parse_jpeg(content)
    streams, offset = [primary], primary.end_offset
    for entry in getattr(primary.header, "mpinfo", {}).get(_MP_ENTRY_TAG, [])[1:]:
        is_thumbnail = "Thumbnail" in entry["Attribute"]["MPType"]
        image_start = _IMAGE_START_PATTERN.search(content, offset)
        if not image_start:
            # Editors remove a camera's further images but keep the index.
            if is_thumbnail or _has_metadata(primary, _PHONE_PHOTO_PATTERN):
                continue
            raise build_truncated_error()
        stream = parse_jpeg(content[image_start.start() :])
        offset = image_start.start() + stream.end_offset
        if not is_thumbnail and not _is_auxiliary(stream, primary):
            streams.append(stream)
    while padding := _ADJACENT_IMAGE_PATTERN.match(content, offset):
        offset = padding.end()
        stream = parse_jpeg(content[offset:])
        if not _is_auxiliary(stream, primary) and not _is_preview(stream, primary):
            break  # a concatenated file starts here
        offset += stream.end_offset
    return streams, offset


def _has_metadata(stream: JpegStream, pattern: re.Pattern[bytes]) -> bool:
    return pattern.search(stream.data, 0, stream.scan_offset) is not None


def _is_auxiliary(stream: JpegStream, primary: JpegStream) -> bool:
    """Return whether `stream` is a gain map, a depth map or a matte of `primary`."""
    if "mp" in stream.header.info and stream.header.size in (primary.header.size, primary.header.size[::-1]):
        return False  # another photo, which has the metadata of its own gain map
    is_derived = _has_metadata(primary, _PHONE_PHOTO_PATTERN) and "exif" not in stream.header.info
    return is_derived or _has_metadata(stream, _AUXILIARY_IMAGE_PATTERN)


def _is_preview(stream: JpegStream, primary: JpegStream) -> bool:
    return max(stream.header.size) < _MAX_PREVIEW_SCALE * max(primary.header.size)
