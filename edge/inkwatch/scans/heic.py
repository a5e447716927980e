"""Decodes HEIC photos with libheif, which applies their rotation and omits thumbnails and auxiliary images."""

import io
from collections.abc import Generator

import pi_heif

from inkwatch.scans.conversion import convert_to_scan
from inkwatch.scans.integrity import ZERO_RUN, build_missing_data_error, fill_zero_runs
from inkwatch.scans.page import PageSelector, Scan, check_pixel_count

_MEDIA_DATA_BOX_TYPE = b"mdat"


def read_heic(content: bytes, selector: PageSelector) -> Generator[Scan, None, int]:
    """Decode each top-level image as a page, and return the size of `content`."""
    heif_images = list(pi_heif.open_heif(io.BytesIO(content)))
    if not heif_images:
        raise build_missing_data_error(selector.page_count + 1)
    filled_images = _open_with_filled_zero_runs(content, heif_images[0].info.get("exif") or b"")
    for page_number, (index, heif_image) in selector.select_pages(enumerate(heif_images)):
        check_pixel_count(page_number, *heif_image.size)
        if filled_images and filled_images[index].data != heif_image.data:
            raise build_missing_data_error(page_number)
        yield convert_to_scan(heif_image.to_pillow(), page_number)
    return len(content)


def _open_with_filled_zero_runs(content: bytes, exif: bytes) -> list[pi_heif.HeifImage]:
    """Return the images after `fill_zero_runs`, or none if only the headers and `exif` have zero runs."""
    data_offset = max(0, content.find(_MEDIA_DATA_BOX_TYPE))
    if ZERO_RUN not in content[data_offset:].replace(exif, b""):
        return []
    return list(pi_heif.open_heif(io.BytesIO(fill_zero_runs(content, data_offset))))
