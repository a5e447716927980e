"""Decodes one JPEG stream strictly with libjpeg-turbo, whose warnings reveal missing or overwritten data.

Scanners and cameras also cause harmless warnings. The decoder stops at the first warning, so a harmless deviation is
corrected and the stream is decoded again.
"""

import io
import re
import warnings
from dataclasses import dataclass
from typing import cast

import numpy as np
import simplejpeg
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from inkwatch.scans.integrity import ZERO_RUN

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"

_START_OF_SCAN = b"\xff\xda"
_AC_SCAN_HEADER_PATTERN = re.compile(rb"\0\x08\x01..[\x01-\x3f]", re.DOTALL)
_BLOCK_SIDE_PX = 8
_FRAME_HEADER_PATTERN = re.compile(
    rb"\xff(?P<type>[\xc0-\xc2\xc9\xca])\0[\x0b\x11\x14]\x08(?P<height>..)..[\x01\x03\x04]", re.DOTALL
)
_LINE_COUNT_PATTERN = re.compile(rb"\xff\xdc\x00\x04(?P<height>..)(?=\xff+[\xc4\xd9-\xdd]|\Z)", re.DOTALL)  # DNL
_LINE_COUNT_MARKER = b"\xff\xdc\x00\x04"
_UNUSUAL_FRAME_HEADER_PATTERN = re.compile(rb"\xff(?:[\xc9\xca]\0.\x08|[\xc0-\xc2]\0.\x08(?:\0\0|\xff\xff))")
_MAX_HEADER_BYTES = 1 << 17
_SEQUENTIAL_HUFFMAN_FRAME_TYPES = (b"\xc0", b"\xc1")
_ARITHMETIC_FRAME_TYPES = (b"\xc9", b"\xca")
_PLACEHOLDER_HEIGHT = 0xFFFF
_SEQUENTIAL_SCAN_PARAMETERS = b"\0\x3f\0"
_EXTRANEOUS_BYTES_PATTERN = re.compile(r"(?P<count>\d+) extraneous bytes before marker 0x(?P<marker>..)")
_DATA_LOSS_PATTERN = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST|progression", re.IGNORECASE)
_MAX_EXTRANEOUS_FRACTION = 0.02
_MAX_UNUSED_BYTES = 32
_MAX_CORRECTION_COUNT = 8


@dataclass(frozen=True)
class JpegStream:
    """A JPEG stream with its true height in the frame header.

    Attributes:
        data: The stream, up to and including its end marker if it has one.
        header: The size and metadata. Its pixels are not loaded.
        scan_offset: The offset in `data` of the first entropy-coded byte.
        end_offset: The offset at which the stream ends in the bytes that it was parsed from.
        frame_type: The second byte of the frame marker, or empty for a lossless or 12-bit stream.
    """

    data: bytes
    header: JpegImageFile
    scan_offset: int
    end_offset: int
    frame_type: bytes

    @property
    def is_arithmetic(self) -> bool:
        return self.frame_type in _ARITHMETIC_FRAME_TYPES

    @property
    def is_sequential_huffman(self) -> bool:
        return self.frame_type in _SEQUENTIAL_HUFFMAN_FRAME_TYPES

    @property
    def has_end_marker(self) -> bool:
        return self.data.endswith(END_OF_IMAGE)

    @property
    def has_zero_run(self) -> bool:
        return self.data.find(ZERO_RUN, self.scan_offset) >= 0


def parse_jpeg(content: bytes, fallback_height: int = 0) -> JpegStream:
    """Return the stream at the start of `content`. Raise `OSError` if its header is invalid.

    A document feeder knows the height only after the data, and writes it there in a DNL segment. `fallback_height`
    replaces a placeholder height if there is no such segment.
    """
    try:
        header, scan_offset = _open_header(content)
    except OSError:
        # Pillow refuses a height of 0.
        frames = [frame for frame in _FRAME_HEADER_PATTERN.finditer(content) if frame["height"] == b"\0\0"]
        if not frames:
            raise
        header, scan_offset = _open_header(_replace_height(content, frames[0], _PLACEHOLDER_HEIGHT))
    end_offset = content.find(END_OF_IMAGE, scan_offset)
    end_offset = len(content) if end_offset < 0 else end_offset + len(END_OF_IMAGE)
    data = content[:end_offset]
    frame = _find_frame_header(data, scan_offset)
    height = header.height
    if line_count := _LINE_COUNT_PATTERN.search(data, scan_offset):
        height = int.from_bytes(line_count["height"]) or height
        data = data[: line_count.start()] + data[line_count.end() :]
    elif height == _PLACEHOLDER_HEIGHT:
        height = fallback_height or height
    if frame and height != int.from_bytes(frame["height"]):
        data = _replace_height(data, frame, height)
        header, _ = _open_header(data)
    return JpegStream(data, header, scan_offset, end_offset, frame["type"] if frame else b"")


def needs_correction(data: bytes) -> bool:
    """Return whether `data` may have a DNL segment, a placeholder height or arithmetic coding, without parsing it."""
    return _LINE_COUNT_MARKER in data or _UNUSUAL_FRAME_HEADER_PATTERN.search(data, 0, _MAX_HEADER_BYTES) is not None


def _open_header(data: bytes) -> tuple[JpegImageFile, int]:
    """Return the unloaded image and the offset of its first entropy-coded byte."""
    file = io.BytesIO(data)
    with warnings.catch_warnings(action="ignore"):
        image = cast(JpegImageFile, Image.open(file, formats=["JPEG"]))
        # Pillow stops reading after the first scan header, but rewinds an MPO file.
        if image.format == "MPO":
            file.seek(0)
            JpegImageFile(file)
    return image, file.tell()


def _find_frame_header(data: bytes, scan_offset: int) -> re.Match[bytes] | None:
    """Return the last frame header before `scan_offset`. Earlier ones belong to thumbnails."""
    frames = list(_FRAME_HEADER_PATTERN.finditer(data, 0, scan_offset))
    return frames[-1] if frames else None


def _replace_height(data: bytes, frame: re.Match[bytes], height: int) -> bytes:
    return data[: frame.start("height")] + height.to_bytes(2) + data[frame.end("height") :]


def decode_jpeg(stream: JpegStream) -> Image.Image | None:
    """Return the image with the metadata of `stream`, or None if data is missing. It is grayscale unless CMYK."""
    is_cmyk = stream.header.mode == "CMYK"
    is_intact, pixels = _decode_strictly(stream, is_reduced=is_cmyk)
    if not is_intact:
        return None
    if pixels is None or is_cmyk:
        return _open_leniently(stream)
    image = Image.fromarray(pixels[..., 0])
    image.info = stream.header.info
    return image


def _open_leniently(stream: JpegStream) -> Image.Image:
    """Return `stream` as an unloaded Pillow image. Pillow ignores the warnings of libjpeg."""
    data = stream.data if stream.has_end_marker else stream.data + END_OF_IMAGE
    image, _ = _open_header(data)
    image.decodermaxblock = len(data)  # the arithmetic decoder cannot resume between blocks
    image.draft("L", None)
    return image


def is_intact_jpeg(data: bytes) -> bool:
    """Return whether a stream that another library will decode is complete.

    To avoid decoding every stream twice, it is decoded only if it has a zero run or no end marker.
    """
    if ZERO_RUN not in data and data.endswith(END_OF_IMAGE):
        return True
    try:
        stream = parse_jpeg(data)
        if stream.has_end_marker and not stream.has_zero_run and not _get_header_warning(stream.data):
            return True
        is_intact, pixels = _decode_strictly(stream, is_reduced=True)
        if is_intact and pixels is None:
            _open_leniently(stream).load()
    except OSError:
        return False
    return is_intact


def _decode_strictly(stream: JpegStream, is_reduced: bool) -> tuple[bool, np.ndarray | None]:
    """Return whether `stream` is intact, and its pixels unless the decoder stopped at a harmless warning."""
    data = stream.data
    if not stream.has_end_marker:
        # Some encoders omit only the end marker. In other codings, missing data would then cause no warning.
        if not stream.is_sequential_huffman:
            return False, None
        data = data.rstrip(b"\0") + END_OF_IMAGE
    if stream.has_zero_run and (stream.is_arithmetic or _has_invalid_zero_run(stream)):
        return False, None
    colorspace = "CMYK" if stream.header.mode == "CMYK" else "GRAY"
    min_side = int(is_reduced)  # 1 selects the smallest scale, and 0 the full size
    for _ in range(_MAX_CORRECTION_COUNT):
        try:
            pixels = simplejpeg.decode_jpeg(data, colorspace, min_height=min_side, min_width=min_side, strict=True)
        except ValueError as error:
            message = str(error)
        else:
            return True, pixels
        corrected_data = _correct_deviation(data, stream, message)
        if corrected_data == data:
            break
        data = corrected_data
    return _is_tolerable(stream, message), None


def _has_invalid_zero_run(stream: JpegStream) -> bool:
    """Return whether `stream` has a zero run where zeros do not encode a flat area.

    Such a run causes no warning if it happens to decode to as many blocks as the data that it has replaced.
    """
    first_scan, *later_scans = stream.data[stream.scan_offset :].removesuffix(END_OF_IMAGE).split(_START_OF_SCAN)
    # A progressive AC scan encodes a flat area as one run length.
    if any(_AC_SCAN_HEADER_PATTERN.match(scan) and ZERO_RUN in scan for scan in later_scans):
        return True
    frame = _find_frame_header(stream.data, stream.scan_offset)
    if frame is None or ZERO_RUN not in first_scan.rstrip(b"\0\xff"):
        return False
    # The Huffman tables determine what zeros encode, so one row of blocks is decoded from zeros alone.
    probe = _replace_height(stream.data[: stream.scan_offset], frame, _BLOCK_SIDE_PX) + ZERO_RUN * 64 + END_OF_IMAGE
    try:
        pixels = np.asarray(_open_header(probe)[0])[:, : 4 * _BLOCK_SIDE_PX]
    except OSError:
        return True
    return bool((pixels != pixels[0, 0]).any())


def _correct_deviation(data: bytes, stream: JpegStream, message: str) -> bytes:
    """Return `data` without the harmless deviation that `message` reports, or unchanged. Offsets are preserved."""
    scan_offset = stream.scan_offset
    if "Invalid SOS parameters" in message:
        return data[: scan_offset - len(_SEQUENTIAL_SCAN_PARAMETERS)] + _SEQUENTIAL_SCAN_PARAMETERS + data[scan_offset:]
    if "JFIF revision" in message:
        return re.sub(rb"(?s)JFIF\0.", b"JFIF\0\1", data, count=1)
    if not (extraneous_bytes := _EXTRANEOUS_BYTES_PATTERN.search(message)):
        return data
    marker = b"\xff" + bytes.fromhex(extraneous_bytes["marker"])
    if marker == END_OF_IMAGE and stream.is_sequential_huffman:
        # All padding is removed: if zeros have replaced data, the stream then ends prematurely.
        body = data.removesuffix(END_OF_IMAGE).rstrip(b"\xff")
        return body[: len(body.rstrip(body[-1:])) + 1] + END_OF_IMAGE
    # The message has no offset. One more byte before the right occurrence of the marker increments its count.
    byte_count = int(extraneous_bytes["count"])
    for occurrence in re.finditer(re.escape(marker), data[:scan_offset]):
        before, after = data[: occurrence.start()], data[occurrence.start() :]
        if f" {byte_count + 1} extraneous" in _get_header_warning(before + b"\0" + after):
            return before[:-byte_count] + b"\xff" * byte_count + after  # any number of 0xFF may precede a marker
    return data


def _get_header_warning(data: bytes) -> str:
    try:
        simplejpeg.decode_jpeg_header(data, strict=True)
    except ValueError as error:
        return str(error)
    return ""


def _is_tolerable(stream: JpegStream, message: str) -> bool:
    """Return whether a lenient decoder may read `stream`, although the strict one stopped with `message`."""
    if not stream.has_end_marker or _DATA_LOSS_PATTERN.search(message):
        return False
    if stream.has_zero_run:
        # The strict decoder supports only the common sampling factors.
        return "subsampling" in message and not _has_unused_data(stream)
    extraneous_bytes = _EXTRANEOUS_BYTES_PATTERN.search(message)
    return not extraneous_bytes or int(extraneous_bytes["count"]) <= _MAX_EXTRANEOUS_FRACTION * len(stream.data)


def _has_unused_data(stream: JpegStream) -> bool:
    """Return whether the image is complete before the data ends, as it is when zeros have replaced larger blocks."""
    try:
        _open_header(stream.data[:-_MAX_UNUSED_BYTES])[0].load()
    except OSError:
        return False
    return True
