"""Normalizes the text by which papers are found. Changing the normalization needs a migration."""

import re
import unicodedata
from collections.abc import Iterable

_WORD_PATTERN = re.compile(r"[^\W_]+")
_MIN_SUBSTRING_LENGTH = 3  # The indexes hold trigrams.


def _normalize_text(text: str) -> str:
    """Return the case-folded words of `text`, joined by spaces. The result has no wildcard or quote character."""
    return " ".join(_WORD_PATTERN.findall(unicodedata.normalize("NFKC", text).casefold().replace("ё", "е")))


def build_search_text(fields: Iterable[str]) -> str:
    """Return the searchable form of `fields`. They are two spaces apart, so that no term matches across fields."""
    return f" {'  '.join(dict.fromkeys(map(_normalize_text, fields)))} "


def parse_search_terms(query: str) -> list[str]:
    """Return the substrings that a search text must contain to match `query`. A short term matches whole words."""
    terms = filter(None, map(_normalize_text, query.split()))
    return [term if len(term) >= _MIN_SUBSTRING_LENGTH else f" {term} " for term in dict.fromkeys(terms)]
