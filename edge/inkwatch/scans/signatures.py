"""Detects the format of a file from its first bytes. This module imports no decoder."""

import re
from enum import StrEnum
from pathlib import Path

from inkwatch.errors import Reason, ScanError
from inkwatch.scans.page import MAX_FILE_BYTES

HEADER_BYTES = 1024
PADDING_BYTES = b"\0\t\n\r \x1a"  # these may follow the end of a file

_MAX_UNCHECKED_FILE_BYTES = 16 << 20


class ScanFormat(StrEnum):
    """A supported format. The values are the format names of Pillow, where it has a decoder."""

    JPEG = "JPEG"
    PNG = "PNG"
    TIFF = "TIFF"
    JPEG2000 = "JPEG2000"
    WEBP = "WEBP"
    HEIC = "HEIC"
    BMP = "BMP"
    PNM = "PPM"
    PDF = "PDF"


_SIGNATURE_PATTERNS = {
    ScanFormat.JPEG: rb"\xff\xd8",
    ScanFormat.PNG: rb"\x89PNG",
    ScanFormat.TIFF: rb"(II|MM)([*+]\0|\0[*+])",
    ScanFormat.JPEG2000: rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    ScanFormat.WEBP: rb"RIFF....WEBP",
    ScanFormat.HEIC: rb"....ftyp(?!(....){0,8}msf1)(....){0,8}hei[cxms]",  # msf1 marks a video track, which is not read
    ScanFormat.BMP: rb"BM.{12}[\x0c-\x7c]\0\0\0",
    ScanFormat.PNM: rb"P[1-6f]\s+(#|\d+\s+[\d#])",
    ScanFormat.PDF: rb"%PDF-",
}
# ZIP (with XPS and office documents), gzip, bzip2, xz, Zstandard, RAR, 7z, tar, OLE, GIF, AVIF, JPEG XL and DjVu.
_UNSUPPORTED_CONTAINER_PATTERN = re.compile(
    rb"PK\x03\x04|\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|Rar!|7z\xbc\xaf|.{257}ustar|\xd0\xcf\x11\xe0"
    rb"|GIF8[79]a|....ftypavi[fs]|\xff\x0a|\0\0\0\x0cJXL |AT&TFORM",
    re.DOTALL,
)


def detect_format(content: bytes) -> ScanFormat | None:
    """Return the format of `content`, or None if it is unsupported. Only the first `HEADER_BYTES` are examined."""
    header = content[:HEADER_BYTES]
    for scan_format, pattern in _SIGNATURE_PATTERNS.items():
        if re.match(pattern, header, re.DOTALL):
            return scan_format
    # A PDF header may follow a prefix. In an archive it marks only the first member.
    return ScanFormat.PDF if b"%PDF-" in header and not is_unsupported_container(header) else None


def is_unsupported_container(content: bytes) -> bool:
    """Return whether `content` is in a format that can hold pages but has no decoder here."""
    return _UNSUPPORTED_CONTAINER_PATTERN.match(content) is not None


def require_format(content: bytes) -> ScanFormat:
    """Return the format of `content`. Raise `ScanError` if it is empty or unsupported."""
    if not content:
        raise ScanError(Reason.EMPTY_FILE, "the file is empty. Scan the paper again")
    if scan_format := detect_format(content):
        return scan_format
    raise ScanError(Reason.UNKNOWN_FORMAT, "the file is not a JPEG, PNG, TIFF, HEIC or PDF scan")


def check_file_header(path: Path) -> None:
    """Raise `ScanError` if the file exceeds `MAX_FILE_BYTES`, or is large and in no supported format.

    At most `HEADER_BYTES` are read. A small file always passes, so that its rejection can include its hash.
    `OSError` propagates.
    """
    file_size = path.stat().st_size
    if file_size > MAX_FILE_BYTES:
        raise ScanError(Reason.TOO_LARGE, f"the file is over {MAX_FILE_BYTES >> 30} GiB. Scan the stack in parts")
    if file_size > _MAX_UNCHECKED_FILE_BYTES:
        with path.open("rb") as file:
            require_format(file.read(HEADER_BYTES))
