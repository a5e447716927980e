"""Identifies the scanned pages and the candidate of a result, independently of the ledger that checked them."""

import hashlib
import json

from inkwatch.central.search_text import build_search_text
from inkwatch.protocol.received_results import ResultMessage
from inkwatch.roster.records import normalize_key


def get_scanned_pages(result: ResultMessage) -> set[tuple[str, str, int]]:
    """Return the file name, file hash and page number within the file of each page of `result`."""
    return {
        (file.name, file.sha256, page.file_page or page.number)
        for page in result.pages
        if page.file < len(result.files) and (file := result.files[page.file]).sha256
    }


def compute_content_key(result: ResultMessage) -> str | None:
    """Return the digest of the scanned pages of `result`, or None if it lists none. Changing it needs a migration."""
    pages = get_scanned_pages(result)
    return hashlib.sha256(json.dumps(sorted(pages)).encode()).hexdigest()[:32] if pages else None


def list_codes(result: ResultMessage) -> list[str]:
    """Return the distinct codes of `result`: those of its sheets, then any others on its pages."""
    return list(dict.fromkeys([*result.sheet_codes, *(code for page in result.pages for code in page.codes)]))


def build_identity_columns(result: ResultMessage) -> dict[str, str | None]:
    """Return the columns of `papers` by which `result` is searched for and reconciled."""
    codes = list_codes(result)
    sheet_codes = result.sheet_codes or codes
    fields = (result.exam, result.candidate, *codes, result.batch, *(file.name for file in result.files))
    return {
        "exam": normalize_key(result.exam or "") or None,
        "candidate": normalize_key(result.candidate or "") or None,
        "reason": result.reason,
        "sheet_codes": json.dumps(sheet_codes) if sheet_codes else None,
        "search_text": build_search_text(filter(None, fields)),
    }
