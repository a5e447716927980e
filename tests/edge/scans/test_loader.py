"""Tests of decoding scan files, and of rejecting truncated and corrupt ones."""

import csv
import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from inkwatch.errors import Reason, ScanError
from inkwatch.scans.integrity import ZERO_RUN, is_intact_ccitt
from inkwatch.scans.loader import read_content, read_pages
from inkwatch.scans.page import MAX_FILE_BYTES
from tests.support.scan_files import (
    BITONAL_IMAGE,
    DEEP_IMAGE,
    GRAY_IMAGE,
    PAGE,
    PAGE_SIZE,
    SPECKLED_BITONAL_IMAGE,
    SPECKLED_IMAGE,
    PdfStream,
    assert_pixels_match,
    build_pdf,
    build_pdf_image,
    encode_image,
    get_rejection_reason,
    overwrite_with_zeros,
)

Tag = ExifTags.Base


def build_three_scan_jpeg():
    """Return `PAGE` as a color JPEG with one scan per component. Its flat chrominance is encoded as zero runs."""
    start_of_scan = b"\xff\xda"
    color_jpeg = encode_image("JPEG", GRAY_IMAGE.convert("RGB"), subsampling=0)
    gray_jpeg = encode_image("JPEG")
    header = color_jpeg[: color_jpeg.index(start_of_scan)]
    luminance_scan = gray_jpeg[gray_jpeg.index(start_of_scan) : -2]
    block_count = 75 * 113
    chrominance_scans = b"".join(
        start_of_scan + b"\0\x08\1%c\x11\0\x3f\0" % component + bytes(block_count // 2) + b"\x0f"
        for component in (2, 3)
    )
    return header + luminance_scan + chrominance_scans + b"\xff\xd9"


SINGLE_PAGE_FILES = {
    "jpeg": encode_image("JPEG", GRAY_IMAGE.convert("RGB")),
    "cmyk jpeg": encode_image("JPEG", GRAY_IMAGE.convert("CMYK")),
    "png": encode_image("PNG"),
    "palette png": encode_image("PNG", GRAY_IMAGE.convert("P")),
    "16-bit png": encode_image("PNG", DEEP_IMAGE),
    "transparent png": encode_image("PNG", Image.fromarray(np.dstack([np.zeros_like(PAGE), 255 - PAGE]))),
    "16-bit tiff": encode_image("TIFF", DEEP_IMAGE),
    "16-bit tiff, white is zero": encode_image(
        "TIFF", Image.fromarray(~PAGE * np.uint16(257)), tiffinfo={Tag.PhotometricInterpretation: 0}
    ),
    "float tiff": encode_image("TIFF", Image.fromarray(PAGE / np.float32(255))),
}
THREE_PAGE_FILES = {
    "raw tiff": encode_image("TIFF", page_count=3),
    "lzw tiff": encode_image("TIFF", page_count=3, compression="tiff_lzw"),
    "jpeg tiff": encode_image("TIFF", page_count=3, compression="jpeg"),
    "g4 tiff": encode_image("TIFF", BITONAL_IMAGE, page_count=3, compression="group4"),
    "pdf": encode_image("PDF", page_count=3),
    "bitonal pdf": encode_image("PDF", BITONAL_IMAGE, page_count=3),
}
FILES = SINGLE_PAGE_FILES | THREE_PAGE_FILES
SPECKLED_FILES = {
    "jpeg": encode_image("JPEG", SPECKLED_IMAGE),
    "optimized jpeg": encode_image("JPEG", SPECKLED_IMAGE, optimize=True),
    "optimized cmyk jpeg": encode_image("JPEG", SPECKLED_IMAGE.convert("CMYK"), optimize=True),
    "jpeg with restarts": encode_image("JPEG", SPECKLED_IMAGE, optimize=True, restart_marker_rows=1),
    "optimized jpeg pdf": build_pdf(build_pdf_image(encode_image("JPEG", SPECKLED_IMAGE, optimize=True))),
    "png": encode_image("PNG", SPECKLED_IMAGE),
    "deflate tiff": encode_image("TIFF", SPECKLED_IMAGE, compression="tiff_adobe_deflate"),
    "packbits tiff": encode_image("TIFF", SPECKLED_IMAGE, compression="packbits"),
    "deflate pdf": build_pdf(build_pdf_image(zlib.compress(SPECKLED_IMAGE.tobytes()), "FlateDecode")),
    "jpeg tiff": encode_image("TIFF", SPECKLED_IMAGE, compression="jpeg"),
    "lzw tiff": encode_image("TIFF", SPECKLED_IMAGE, compression="tiff_lzw"),
    "g3 tiff": encode_image("TIFF", SPECKLED_BITONAL_IMAGE, compression="group3"),
    "g4 tiff": encode_image("TIFF", SPECKLED_BITONAL_IMAGE, compression="group4"),
    "pdf": encode_image("PDF", SPECKLED_IMAGE),
    "bitonal pdf": encode_image("PDF", SPECKLED_BITONAL_IMAGE),
}


@pytest.fixture(params=[("L", "tiff_lzw"), ("RGB", "jpeg"), ("1", "group4")], ids=lambda param: param[1])
def two_page_tiff(request):
    """A TIFF with two different pages of many strips each."""
    mode, compression = request.param
    first_page = GRAY_IMAGE.convert(mode)
    second_page = Image.fromarray(PAGE[::-1]).convert(mode)
    return encode_image(
        "TIFF", first_page, save_all=True, append_images=[second_page], compression=compression, strip_size=4096
    )


@pytest.mark.parametrize("encoding", FILES)
def test_read_pages_every_encoding_gives_same_pages(encoding):
    pages = list(read_pages(FILES[encoding]))
    assert [page.number for page in pages] == ([1, 2, 3] if encoding in THREE_PAGE_FILES else [1])
    for page in pages:
        assert page.size == PAGE_SIZE
        assert page.dpi == pytest.approx((200, 200), abs=0.1)
        assert_pixels_match(page.gray, PAGE)


@pytest.mark.parametrize("encoding", ["g4 tiff", "pdf"])
def test_read_pages_with_page_numbers_yields_only_those(encoding):
    assert [page.number for page in read_pages(FILES[encoding], {3, 1, 9})] == [1, 3]


@pytest.mark.parametrize("encoding", FILES)
@given(kept_fraction=st.floats(0, 0.999))
@example(kept_fraction=0.984375)  # inside the last header of the G4 TIFF
def test_read_pages_truncated_file_is_rejected_unless_all_pages_are_intact(encoding, kept_fraction):
    content = FILES[encoding]
    try:
        pages = list(read_pages(content[: int(len(content) * kept_fraction)]))
    except ScanError:
        return
    np.testing.assert_array_equal([page.gray for page in pages], [page.gray for page in read_pages(content)])


def test_read_pages_tiff_ending_within_last_tags_is_truncated(two_page_tiff):
    end_offset = len(two_page_tiff.rstrip(b"\0"))
    reasons = {get_rejection_reason(two_page_tiff[:size]) for size in range(end_offset - 600, end_offset, 5)}
    assert reasons == {Reason.TRUNCATED}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_read_pages_tiff_with_corrupt_tags_never_repeats_previous_page(two_page_tiff):
    second_tags_offset = Image.open(io.BytesIO(two_page_tiff)).tag_v2.next
    intact_pages = [page.gray for page in read_pages(two_page_tiff)]
    assert min(gray.mean() for gray in intact_pages) > 200
    for size in range(second_tags_offset, second_tags_offset + 120, 4):
        with suppress(ScanError):
            _, second_page = read_pages(two_page_tiff[:size].ljust(len(two_page_tiff), b"\0"))
            assert not second_page.gray.any() or np.array_equal(second_page.gray, intact_pages[1])


@pytest.mark.parametrize("format_name", ["JPEG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_pages_orientation_tag_is_applied_once(format_name, orientation):
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    tagged_image = GRAY_IMAGE.copy()
    tagged_image.info["exif"] = exif.tobytes()
    expected = np.array(ImageOps.exif_transpose(tagged_image))
    (page,) = read_pages(encode_image(format_name, exif=exif, dpi=(200, 100)))
    assert page.size == expected.shape[::-1]
    assert_pixels_match(page.gray, expected)
    assert page.dpi == ((100, 200) if orientation > 4 else (200, 100))


@pytest.mark.parametrize("dpi", [1, 30, 9600])
def test_read_pages_implausible_dpi_is_discarded(dpi):
    (page,) = read_pages(encode_image("TIFF", dpi=(dpi, dpi)))
    assert page.dpi is None


@pytest.mark.parametrize("format_name", ["JPEG", "PDF"])
def test_read_pages_placeholder_dpi_on_full_scan_is_discarded(format_name):
    (page,) = read_pages(encode_image(format_name, Image.new("L", (2480, 3508), 255), dpi=(72, 72)))
    assert (page.dpi, page.size) == (None, (2480, 3508))


def test_read_pages_tiff_page_without_resolution_unit_has_no_dpi():
    buffer = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(buffer) as tiff:
        for save_options in ({"resolution_unit": 1, "resolution": 1}, {"dpi": (200, 200)}):
            GRAY_IMAGE.copy().save(tiff, "TIFF", **save_options)
            tiff.newFrame()
    assert [page.dpi for page in read_pages(buffer.getvalue())] == [None, (200, 200)]


@pytest.mark.parametrize(
    ("content", "expected_reason"),
    [
        pytest.param(b"", Reason.EMPTY_FILE, id="empty"),
        pytest.param(b"Dear colleague", Reason.UNKNOWN_FORMAT, id="text"),
        pytest.param(b"PK\3\4" + bytes(40) + FILES["pdf"], Reason.UNKNOWN_FORMAT, id="archive of pdfs"),
        pytest.param(b"\0\0\0\x18ftypmp42\0\0\0\0isommp42", Reason.UNKNOWN_FORMAT, id="video"),
        pytest.param(FILES["pdf"][:-200], Reason.TRUNCATED, id="truncated pdf"),
        pytest.param(FILES["jpeg"][:-900], Reason.TRUNCATED, id="truncated jpeg"),
        pytest.param(FILES["lzw tiff"][:9000], Reason.TRUNCATED, id="truncated tiff"),
        pytest.param(b"%PDF-1.4\nnothing\n%%EOF", Reason.DAMAGED, id="pdf without objects"),
    ],
)
def test_read_pages_invalid_file_is_rejected_with_reason(content, expected_reason):
    assert get_rejection_reason(content) == expected_reason


@pytest.mark.parametrize("encoding", SPECKLED_FILES)
@given(offset_fraction=st.floats(0.05, 0.8))
def test_read_pages_zero_run_in_image_data_is_rejected(encoding, offset_fraction):
    content = SPECKLED_FILES[encoding]
    damaged_content = overwrite_with_zeros(content, int(len(content) * offset_fraction))
    assert get_rejection_reason(damaged_content) in (Reason.DAMAGED, Reason.TRUNCATED)


@pytest.mark.parametrize(
    ("format_name", "save_options"),
    [
        ("JPEG2000", {}),
        ("JPEG2000", {"no_jp2": True, "tile_size": (128, 128)}),
        ("JPEG2000", {"irreversible": True, "quality_layers": [20, 10, 5]}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
    ],
)
def test_read_pages_zero_run_in_jpeg2000_or_webp_is_rejected(format_name, save_options):
    content = encode_image(format_name, SPECKLED_IMAGE.crop((0, 0, 400, 400)), **save_options)
    assert len(list(read_pages(content))) == 1
    for offset in range(len(content) // 10, len(content) - 200, len(content) // 5):
        for byte_count in (512, len(content)):
            damaged_content = overwrite_with_zeros(content, offset, byte_count)
            assert get_rejection_reason(damaged_content) in (Reason.DAMAGED, Reason.TRUNCATED)


def test_read_pages_jpeg2000_with_zero_run_of_empty_packets_is_accepted():
    content = encode_image("JPEG2000", Image.new("L", PAGE_SIZE, 128), precinct_size=(64, 64), no_jp2=True)
    # OpenJPEG starts an empty packet with a 1 bit, whereas other encoders write a zero byte.
    header, marker, packets = content.partition(b"\xff\x93")
    content = header + marker + packets.replace(b"\x80", b"\0")
    assert ZERO_RUN in content
    (page,) = read_pages(content)
    assert (page.gray == 128).all()


def test_read_pages_webp_with_zero_run_of_blank_paper_is_accepted():
    image = Image.new("L", (2480, 3508), 255)
    image.paste(GRAY_IMAGE, (0, 1100))
    content = encode_image("WEBP", image)
    assert ZERO_RUN in content
    (page,) = read_pages(content)
    assert_pixels_match(page.gray, np.asarray(image))


def test_read_pages_corrupt_image_in_valid_pdf_is_damaged():
    jpeg_data = SPECKLED_FILES["jpeg"]
    deflate_data = zlib.compress(SPECKLED_IMAGE.tobytes())
    for stream in (
        build_pdf_image(bytes(4096) + jpeg_data[4096:]),
        build_pdf_image(jpeg_data[: len(jpeg_data) // 2]),
        build_pdf_image(deflate_data[: len(deflate_data) // 2], "FlateDecode"),
        build_pdf_image(b"x" * 999, "JBIG2Decode", entries="/ColorSpace/DeviceGray/BitsPerComponent 1"),
        PdfStream("", bytes(4096)),
    ):
        assert get_rejection_reason(build_pdf(stream)) == Reason.DAMAGED


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(encode_image("JPEG", optimize=True), id="optimized"),
        pytest.param(encode_image("JPEG", progressive=True), id="progressive"),
        pytest.param(build_three_scan_jpeg(), id="three scans"),
        pytest.param(encode_image("JPEG", comment=bytes(999)) + bytes(999), id="zero comment and padding"),
        pytest.param(build_pdf(build_pdf_image(encode_image("JPEG")[:-2])), id="no end marker"),
        pytest.param(build_pdf(build_pdf_image(zlib.compress(PAGE.tobytes())[:-4], "FlateDecode")), id="no checksum"),
    ],
)
def test_read_pages_valid_zero_run_or_missing_trailer_is_accepted(content):
    (page,) = read_pages(content)
    assert_pixels_match(page.gray, PAGE)


def test_is_intact_ccitt_zero_padding_after_data_is_accepted():
    content = encode_image("TIFF", BITONAL_IMAGE, compression="group4", strip_size=1 << 20)
    tags = Image.open(io.BytesIO(content)).tag_v2
    (offset,) = tags[Tag.StripOffsets]
    (byte_count,) = tags[Tag.StripByteCounts]
    assert is_intact_ccitt(content[offset : offset + byte_count] + bytes(500))


def test_read_pages_pdf_image_inside_form_keeps_its_resolution():
    form = PdfStream("/Subtype/Form/BBox[0 0 600 900]/Resources<</XObject<</A 5 0 R>>>>", b"600 0 0 900 0 0 cm /A Do")
    (page,) = read_pages(build_pdf(build_pdf_image(encode_image("JPEG")), form, operators=".36 0 0 .36 0 0 cm /B Do"))
    assert page.size == PAGE_SIZE


def test_read_pages_header_with_too_many_pixels_is_too_large():
    header = b"IHDR" + struct.pack(">IIBBBBB", 40_000, 40_000, 8, 0, 0, 0, 0)
    content = FILES["png"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["png"][33:]
    assert get_rejection_reason(content) == Reason.TOO_LARGE


def test_read_pages_too_many_pages_is_too_large(monkeypatch):
    monkeypatch.setattr("inkwatch.scans.page.MAX_PAGE_COUNT", 3)  # Pillow takes quadratic time to write many pages.
    assert len(list(read_pages(encode_image("TIFF", page_count=3)))) == 3
    content = encode_image("TIFF", page_count=4)
    assert get_rejection_reason(content) == Reason.TOO_LARGE


def test_read_content_file_over_size_limit_is_rejected(tmp_path):
    path = tmp_path / "huge.tif"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ScanError, match="GiB"):
        read_content(path)


def test_read_content_large_file_is_rejected_only_without_scan_signature(tmp_path):
    path = tmp_path / "large.tif"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES)
    with pytest.raises(ScanError) as error_info:
        read_content(path)
    assert error_info.value.reason == Reason.UNKNOWN_FORMAT
    path.write_bytes(FILES["png"].ljust(17 << 20, b"\0"))
    assert len(list(read_pages(read_content(path)))) == 1


def test_read_pages_a3_at_600_dpi_is_accepted():
    (page,) = read_pages(encode_image("TIFF", Image.new("1", (7016, 9921), 1), compression="group4", dpi=(600, 600)))
    assert page.dpi == (600, 600)


def test_read_pages_real_scanner_files_match_their_index(real_data_directory):
    with (real_data_directory / "scans/index.csv").open(newline="") as index_file:
        rows = list(csv.DictReader(index_file))
    assert rows
    for row in rows:
        name = row["file"]
        content = (real_data_directory / "scans" / name).read_bytes()
        if row["outcome"] == "refuse":
            assert get_rejection_reason(content) in (Reason.TOO_LARGE, Reason.DAMAGED, Reason.ENCRYPTED), name
            continue
        pages = list(read_pages(content))
        assert len(pages) == int(row["pages"]), name
        width, height = pages[0].size
        assert width / height == pytest.approx(float(row["width"]) / float(row["height"]), rel=0.01), name
        if row["unit"] == "px":
            assert (width, height) == (int(row["width"]), int(row["height"])), name
        assert pages[0].gray.mean() == pytest.approx(float(row["mean_grey"] or 241), abs=4), name


def test_read_pages_reported_files_match_their_control(real_data_directory):
    directory = real_data_directory / "reports"
    with (directory / "index.csv").open(newline="") as index_file:
        names = [row["file"] for row in csv.DictReader(index_file)]
    (control,) = read_pages((directory / "unchanged.jpg").read_bytes())
    assert len(names) > 1
    for name in names:
        (page,) = read_pages((directory / name).read_bytes())
        assert page.size == pytest.approx(control.size, abs=1), name
        assert np.abs(np.asarray(Image.fromarray(page.gray).resize(control.size), int) - control.gray).mean() < 3, name
