"""Detects corruption in compressed images that decoders silently render as blank paper.

An interrupted or out-of-order copy leaves runs of zero bytes in a file. JPEG streams are validated in `jpeg`.
"""

import io
import re
import zlib

from PIL import Image

from inkwatch.errors import Reason, ScanError

ZERO_RUN = bytes(128)  # longer than the padding of a CCITT line

# The first zeros of a run may be the end of a valid field, and the last ones the start of the next.
_ZERO_RUN_PATTERN = re.compile(rb"(\0{16})(\0{104,})(?=\0{8})")
_FILL_BYTE = b"\x55"
_CCITT_END_OF_BLOCK_BITS = "000000000001" * 2
_INFLATE_CHUNK_BYTES = 1 << 22
_JPEG2000_START_OF_TILE = b"\xff\x90\0\x0a"
_JPEG2000_END_OF_CODESTREAM = b"\xff\xd9"
_JPEG2000_PACKET_AFTER_RUN_PATTERN = re.compile(rb"(?<!\0)\0{128,}+(?!\xff[\x90\xd9]).{1,64}", re.DOTALL)
_JBIG2_END_MARKER = b"\xff\xac"
_VP8_CHUNK_PATTERN = re.compile(rb"(?P<type>VP8[ L])(?P<size>....)(?=...\x9d\x01\x2a|\x2f)", re.DOTALL)
_VP8_MAX_UNUSED_BYTES = 32


def build_missing_data_error(page_number: int) -> ScanError:
    return ScanError(Reason.DAMAGED, f"part of page {page_number} is missing. Scan or copy it again")


def build_truncated_error() -> ScanError:
    return ScanError(Reason.TRUNCATED, "the file ends before its last page does. Scan or copy it again")


def _decode_pixels(data: bytes) -> bytes | None:
    """Return the pixels of a JPEG 2000 or WebP image, or None if it cannot be decoded."""
    try:
        return Image.open(io.BytesIO(data), formats=["JPEG2000", "WEBP"]).tobytes()
    except OSError, ValueError:
        return None


def fill_zero_runs(data: bytes, start_offset: int) -> bytes:
    """Return `data` with other values in its zero runs after `start_offset`. The top bit of each byte stays 0.

    If this changes the decoded image, the zeros are not padding or metadata: they have replaced coded data.
    """
    filled_data = _ZERO_RUN_PATTERN.sub(lambda run: run[1] + _FILL_BYTE * len(run[2]), data[start_offset:])
    return data[:start_offset] + filled_data


def is_intact_jpeg2000(data: bytes) -> bool:
    """Return whether a JPEG 2000 stream is complete, and has zero runs only as empty packets.

    An empty packet is one byte, of which the decoder reads only the top bit.
    """
    tile_offset = max(0, data.find(_JPEG2000_START_OF_TILE))
    if data.find(ZERO_RUN, tile_offset) < 0:
        return _JPEG2000_END_OF_CODESTREAM in data[-len(ZERO_RUN) :] or _decode_pixels(data) is not None
    if _JPEG2000_END_OF_CODESTREAM not in data[tile_offset:]:
        return False
    pixels = _decode_pixels(data)
    if pixels is None or pixels != _decode_pixels(fill_zero_runs(data, tile_offset)):
        return False
    # Zeros that start in a packet header are all read as empty packets, and the decoder ignores the data after them.
    extended_tiles, run_count = _JPEG2000_PACKET_AFTER_RUN_PATTERN.subn(
        lambda run: bytes(len(run[0])), data[tile_offset:]
    )
    return not run_count or pixels != _decode_pixels(data[:tile_offset] + extended_tiles)


def is_intact_webp(data: bytes) -> bool:
    """Return whether each frame that has a zero run needs all its bytes, as a valid frame does.

    libwebp reports a frame that has too few bytes, but not one that has too many.
    """
    for chunk in _VP8_CHUNK_PATTERN.finditer(data):
        frame = data[chunk.end() : chunk.end() + int.from_bytes(chunk["size"], "little")]
        if ZERO_RUN in frame:
            shortened_size = (len(frame) - _VP8_MAX_UNUSED_BYTES) & ~1  # RIFF chunks have an even size
            body = b"WEBP" + chunk["type"] + shortened_size.to_bytes(4, "little") + frame[:shortened_size]
            if _decode_pixels(b"RIFF" + len(body).to_bytes(4, "little") + body) is not None:
                return False
    return True


def is_intact_jbig2(data: bytes) -> bool:
    """Return whether JBIG2 data has zero runs only as padding after the end marker of its arithmetic coding."""
    unpadded_data = data.rstrip(b"\0")
    return ZERO_RUN not in data or (ZERO_RUN not in unpadded_data and _JBIG2_END_MARKER in unpadded_data[-32:])


def has_no_inner_zero_run(data: bytes) -> bool:
    """Return whether LZW, run-length or ASCII data, which never has a zero run, has one only as final padding."""
    return ZERO_RUN not in data.rstrip(b"\0")


def is_intact_ccitt(data: bytes) -> bool:
    """Return whether CCITT data has zero runs only as padding after its end-of-block code, in either bit order."""
    if ZERO_RUN not in data:
        return True
    data = data.rstrip(b"\0")
    trailing_bits = ("".join(f"{byte:08b}"[::bit_order] for byte in data[-4:]) for bit_order in (1, -1))
    return ZERO_RUN not in data and any(_CCITT_END_OF_BLOCK_BITS in bits for bits in trailing_bits)


def is_intact_deflate(data: bytes, row_count: int = 1) -> bool:
    """Return whether a zlib stream is complete. Its checksum must match if the stream has a zero run.

    Some encoders omit the checksum or the final-block flag, so output that divides into `row_count` rows is accepted.
    """
    # Without the checksum, the data is raw deflate after the zlib header.
    has_zero_run = ZERO_RUN in data
    decompressor = zlib.decompressobj(zlib.MAX_WBITS if has_zero_run else -zlib.MAX_WBITS)
    remaining_data = data if has_zero_run else data[2:]
    output_size = 0
    try:
        while not decompressor.eof and (chunk := decompressor.decompress(remaining_data, _INFLATE_CHUNK_BYTES)):
            remaining_data = decompressor.unconsumed_tail
            output_size += len(chunk)
    except zlib.error:
        return False
    return output_size > 0 and (decompressor.eof or (row_count > 1 and output_size % row_count == 0))
