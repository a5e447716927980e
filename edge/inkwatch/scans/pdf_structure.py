"""Reads the parts of a PDF that PDFium does not expose: its extent, attachments, annotations and user units."""

import io
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal

import pikepdf
import pypdfium2
from pikepdf import Array, Dictionary, Name, Stream

from inkwatch.errors import Reason, ScanError
from inkwatch.scans.integrity import ZERO_RUN
from inkwatch.scans.signatures import HEADER_BYTES, PADDING_BYTES, detect_format

_END_MARKER = b"%%EOF"
_MAX_TRAILING_BYTES = 2048
_FILE_HEADER_PATTERN = re.compile(rb"%PDF-\d\.\d[^\r\n]{0,80}\s+(?:%[^\r\n]*\s+)*+\d+\s+\d+\s+obj")
_XREF_POINTER_PATTERN = re.compile(rb"startxref\s+(\d{1,12})")
_XREF_PATTERN = re.compile(rb"\s*(?:xref|\d+\s+\d+\s+obj)")
_STREAM_START_PATTERN = re.compile(rb"(?<!end)stream\r?\n")
_MAX_STREAM_PREFIX_BYTES = 24  # the keyword, and the header of an uncompressed deflate block
_MAX_DICTIONARY_BYTES = 512
_SYNTAX_WARNING_PATTERN = re.compile(r"offset (?P<offset>\d+)\): .*(?:while reading|expected endobj)")
_LOST_OBJECT_WARNING_PATTERN = re.compile("not found in file after regenerating|error decoding|supposed object stream")
# An object or a table anywhere; or, after comment lines only, a prefix of either, or of a repeated header.
_UPDATE_START_PATTERN = re.compile(
    rb"\d+\s+\d+\s+obj|\bxref\b|\A%(?:PDF|P?D?\Z)|\A(?:%[^\r\n]*\s*)*+(?:\d[\d\s]*o?b?|xr?e?)\Z"
)


def build_unreadable_error(cause: object) -> ScanError:
    return ScanError(Reason.DAMAGED, f"the PDF cannot be read ({cause}). Scan or copy it again")


def build_encrypted_error() -> ScanError:
    return ScanError(Reason.ENCRYPTED, "the PDF needs a password. Save it without one")


def find_pdf_end(content: bytes) -> int:
    """Return the offset at which the first PDF in `content` ends. Raise `ScanError` if it is truncated.

    PDF libraries repair a truncated file, and omit the missing pages or render them as blank.
    """
    end_offset = _find_next_header(content)
    marker_offset = content.rfind(_END_MARKER, 0, end_offset)
    trailing_bytes = content[marker_offset + len(_END_MARKER) : end_offset].lstrip(PADDING_BYTES)
    if marker_offset >= 0:
        if detect_format(trailing_bytes) and not trailing_bytes.startswith(b"%") and b"%PDF-" not in trailing_bytes:
            return end_offset - len(trailing_bytes)
        trailing_bytes = trailing_bytes.rstrip(PADDING_BYTES)
        if _UPDATE_START_PATTERN.search(trailing_bytes[:_MAX_TRAILING_BYTES]):
            raise ScanError(Reason.TRUNCATED, "the PDF ends inside an appended update. Scan or copy it again")
        if len(trailing_bytes) <= _MAX_TRAILING_BYTES:
            return end_offset
    raise ScanError(Reason.TRUNCATED, "the PDF has no end marker. Scan or copy it again")


def _find_next_header(content: bytes) -> int:
    """Return the offset of a concatenated PDF, or the size of `content`. An attachment has its header in a stream."""
    offset = first_offset = content.find(b"%PDF-", 0, HEADER_BYTES)
    while (offset := content.find(b"%PDF-", offset + 1)) > 0:
        prefix = content[max(0, offset - _MAX_STREAM_PREFIX_BYTES) : offset]
        is_header = _FILE_HEADER_PATTERN.match(content, offset) and not _STREAM_START_PATTERN.search(prefix)
        if is_header and not _is_update(content, offset, first_offset):
            return offset
    return len(content)


def _is_update(content: bytes, header_offset: int, first_header_offset: int) -> bool:
    """Return whether the header at `header_offset` starts an incremental update, as some writers repeat it there.

    The offsets in an update are relative to the first header.
    """
    if not (pointer := _XREF_POINTER_PATTERN.search(content, header_offset)):
        return False
    xref_offset = int(pointer[1])
    if _XREF_PATTERN.match(content, header_offset + xref_offset, pointer.start()):
        return False
    xref_offset += first_header_offset
    return xref_offset > header_offset and _XREF_PATTERN.match(content, xref_offset, pointer.start()) is not None


@contextmanager
def open_pdf_structure(content: bytes) -> Iterator[pikepdf.Pdf]:
    """Open `content` with qpdf. Its errors, in the `with` block too, are raised as `ScanError`."""
    try:
        with _open_or_repair(content) as structure:
            yield structure
    except pikepdf.PasswordError as error:
        raise build_encrypted_error() from error
    except (pikepdf.PikepdfError, pypdfium2.PdfiumError) as error:
        raise build_unreadable_error("its structure is invalid") from error


def _open_or_repair(content: bytes) -> pikepdf.Pdf:
    try:
        return pikepdf.open(io.BytesIO(content))
    except pikepdf.PdfError:
        if ZERO_RUN in content:
            raise
    # PDFium, like most viewers, tolerates some invalid trailers that qpdf refuses.
    repaired_file = io.BytesIO()
    with closing(pypdfium2.PdfDocument(content)) as document:
        document.save(repaired_file)
    return pikepdf.open(repaired_file)


def get_entry[T](dictionary: object, key: str, expected_type: type[T]) -> T | None:
    """Return `dictionary[key]`, or None if it is missing or either object has an unexpected type."""
    value = dictionary.get(key) if isinstance(dictionary, Dictionary | Stream) else None
    return value if isinstance(value, expected_type) else None


def get_items(dictionary: object, key: str) -> list[pikepdf.Object]:
    """Return the values of the array or dictionary `dictionary[key]`."""
    if (array := get_entry(dictionary, key, Array)) is not None:
        return list(array)
    return [value for _, value in sorted((get_entry(dictionary, key, Dictionary) or {}).items())]


def iter_attachments(structure: pikepdf.Pdf) -> Iterator[bytes]:
    """Yield the content of each file that is attached to the document or to one of its pages, once."""
    name_tree = get_entry(structure.Root.get("/Names"), "/EmbeddedFiles", Dictionary)
    file_specs: list[object] = [] if name_tree is None else list(pikepdf.NameTree(name_tree).values())
    file_specs += get_items(structure.Root, "/AF")
    for page in structure.pages:
        file_specs += get_items(page.obj, "/AF")
        file_specs += [get_entry(annotation, "/FS", Dictionary) for annotation in get_items(page.obj, "/Annots")]
    seen_ids = set()
    for file_spec in file_specs:
        # The entries are platform variants of one file.
        for stream in get_items(file_spec, "/EF")[:1]:
            if isinstance(stream, Stream) and stream.objgen not in seen_ids:
                seen_ids.add(stream.objgen)
                yield stream.read_bytes(pikepdf.StreamDecodeLevel.specialized)


def get_user_unit(page: pikepdf.Page) -> float:
    """Return the size in points of one unit of the page's coordinates."""
    user_unit = page.obj.get("/UserUnit")
    return float(user_unit) if isinstance(user_unit, int | Decimal) and user_unit > 0 else 1.0


def has_drawn_annotation(page: pikepdf.Page) -> bool:
    """Return whether `page` has pen strokes or a pasted picture as an annotation."""
    annotations = get_items(page.obj, "/Annots")
    return any(get_entry(annotation, "/Subtype", Name) in (Name.Ink, Name.Stamp) for annotation in annotations)


def has_lost_objects(structure: pikepdf.Pdf, content: bytes) -> bool:
    """Return whether zeros have replaced part of an object's syntax or the last cross-reference table.

    PDFium would then omit an image or use an earlier revision of the document.
    """
    if ZERO_RUN not in content:
        return False
    if ZERO_RUN in content[content.rfind(b"endobj") : content.rfind(_END_MARKER)]:
        return True
    len(structure.objects)  # qpdf parses objects on first access
    for warning in structure.get_warnings():
        if _LOST_OBJECT_WARNING_PATTERN.search(warning):
            return True
        # Syntax errors elsewhere are common in files that have lost nothing.
        if syntax_error := _SYNTAX_WARNING_PATTERN.search(warning):
            offset = int(syntax_error["offset"])
            if ZERO_RUN in content[max(0, offset - _MAX_DICTIONARY_BYTES) : offset + _MAX_DICTIONARY_BYTES]:
                return True
    return False
