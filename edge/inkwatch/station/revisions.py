"""Decides whether a paper is new, unchanged, a copy, or a revision of stored papers. Performs no I/O."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from inkwatch.grouping.copies import is_copy
from inkwatch.grouping.papers import compute_content_id, derive_content_id
from inkwatch.grouping.records import GroupedPaper, PaperIdentity
from inkwatch.grouping.summaries import FileSummary, PageSummaryRef, PaperSummary
from inkwatch.protocol.results import Verdict

# Stored among the fingerprints of an unassigned sheet, because the same pages can become a paper later, and vice versa.
_UNASSIGNED_MARKER = "unassigned"


@dataclass(frozen=True)
class StoredPaper:
    """The latest revision of a paper in the ledger. `verdict` is None until the paper has been classified."""

    paper_id: str
    content_id: str
    revision: int
    fingerprints: frozenset[str]
    verdict: Verdict | None = None


@dataclass(frozen=True)
class PaperUpdate:
    """A paper that needs a new result.

    Attributes:
        replaced_ids: Other stored papers that were merged into it.
        identical_id: A stored paper that has, or had, the same content.
        flagged_ids: Flagged papers that it would have revised, if none of its features were stale.
    """

    summary: PaperSummary
    identity: PaperIdentity
    record: StoredPaper
    replaced_ids: tuple[str, ...] = ()
    identical_id: str | None = None
    flagged_ids: tuple[str, ...] = ()


def _get_position_key(page_ref: PageSummaryRef) -> str:
    return f"{page_ref.number} {page_ref.file.name}"


def _get_page_keys(page_ref: PageSummaryRef) -> tuple[str, ...]:
    """Return the keys that identify a readable page: its digest alone, and its digest at its position."""
    return (page_ref.page.digest, f"{_get_position_key(page_ref)} {page_ref.page.digest}") if page_ref.page else ()


def select_fingerprints(paper: PaperSummary) -> frozenset[str]:
    """Return the most distinctive keys of `paper`. Pages without handwriting can be identical in different papers."""
    pages = [(page_ref.page, _get_page_keys(page_ref)) for page_ref in paper if page_ref.page]
    return frozenset(
        [digest for page, (digest, _) in pages if page.has_handwriting]
        or [_get_position_key(page_ref) for page_ref in paper if page_ref.is_rejected]
        or [key for page, (_, key) in pages if not page.is_blank]
        or [key for _, (_, key) in pages]
    )


def translate_fingerprints(fingerprints: Iterable[str], old_file: FileSummary, new_file: FileSummary) -> set[str]:
    """Return `fingerprints` with the keys that the same pages have in `new_file`, a later extraction of `old_file`.

    Another release may decode the same bytes to other pixels, and so to other digests.
    """
    translated = set(fingerprints)
    for number in range(1, min(len(old_file.pages), len(new_file.pages)) + 1):
        old_ref = PageSummaryRef(old_file, number)
        old_digest, old_key = _get_page_keys(old_ref)
        new_digest, new_key = _get_page_keys(PageSummaryRef(new_file, number))
        if old_digest in translated:
            translated.add(new_digest)
        elif not translated.isdisjoint([old_key, _get_position_key(old_ref)]):
            translated.add(new_key)
    return translated


def _find_matches(paper: PaperSummary, candidates: Iterable[StoredPaper], networks: str | None) -> list[StoredPaper]:
    """Return the `candidates` that share a page with `paper`, or that were rejected under one of its file names."""
    keys = {key for page_ref in paper for key in _get_page_keys(page_ref)}
    # Format 1 identified every paper without handwriting by its positions.
    keys.update(_get_position_key(page_ref) for page_ref in paper if page_ref.file.is_stale(networks))
    keys_if_rejected = keys | set(map(_get_position_key, paper))
    return [
        stored
        for stored in candidates
        if stored.fingerprints & (keys_if_rejected if stored.verdict == "rejected" else keys)
    ]


def get_possible_ids(paper: PaperSummary) -> tuple[str, str, str]:
    """Return the content IDs of `paper` as an original, as a copy, and as a paper with stale features."""
    content_id = compute_content_id(paper)
    copy_id = derive_content_id(content_id, [_get_position_key(page_ref) for page_ref in paper])
    return content_id, copy_id, derive_content_id(copy_id, ["stale"])


def match_revisions(
    papers: Iterable[GroupedPaper],
    stored_papers: Sequence[StoredPaper],
    external_ids: Mapping[str, str],
    networks: str | None,
) -> list[PaperUpdate]:
    """Return an update for each new or changed paper of one group.

    A paper revises the stored papers with which it shares a fingerprint, and takes the ID of the oldest. A file name
    alone matches only a rejected paper, because a scanner that reuses a name has produced a different paper. A paper
    with stale features cannot be checked whole, so it never revises a flagged paper.

    Args:
        papers: The current papers of the group.
        stored_papers: The papers stored for the group, oldest first.
        external_ids: Maps the paper IDs and content IDs that are stored outside the group to their paper IDs.
        networks: Identifies the current networks. Features from any others are stale.
    """
    candidates = {stored.paper_id: stored for stored in stored_papers}
    unclaimed = {stored.content_id: stored for stored in stored_papers}
    used_ids = {key: stored.paper_id for stored in stored_papers for key in (stored.paper_id, stored.content_id)}
    used_ids |= external_ids

    claims: list[tuple[GroupedPaper, bool, StoredPaper | None]] = []
    # An original claims its stored paper before any copy can.
    for grouped in sorted(papers, key=lambda grouped: is_copy(grouped.pages)):
        paper = grouped.pages
        content_id, copy_id, stale_id = get_possible_ids(paper)
        is_stale = any(page_ref.file.is_stale(networks) for page_ref in paper)
        own_ids = (copy_id, content_id, stale_id) if is_stale else (copy_id, content_id)
        unchanged = next((unclaimed.pop(key) for key in own_ids if key in unclaimed), None)
        if unchanged:
            del candidates[unchanged.paper_id]
        claims.append((grouped, is_stale, unchanged))

    updates = []
    for grouped, is_stale, unchanged in claims:
        paper = grouped.pages
        markers = {_UNASSIGNED_MARKER} if grouped.identity.unassigned_message else set()
        if unchanged:
            # A file that was unreadable for a while has left a rejected paper, which its own paper now replaces.
            rejected = [stored for stored in candidates.values() if stored.verdict == "rejected"]
            matches = _find_matches(paper, rejected, networks) if rejected else []
            has_same_identity = unchanged.fingerprints & {_UNASSIGNED_MARKER} == markers
            if (has_same_identity and not matches) or is_stale or unchanged.verdict == "rejected":
                continue
            matches.insert(0, unchanged)
        else:
            matches = _find_matches(paper, candidates.values(), networks)
        flagged_ids = tuple(stored.paper_id for stored in matches if is_stale and stored.verdict == "second_hand")
        matches = [stored for stored in matches if stored.paper_id not in flagged_ids]

        content_id, copy_id, stale_id = get_possible_ids(paper)
        identical_id = None if matches else used_ids.get(content_id)
        if is_stale:
            content_id = stale_id
        elif identical_id or is_copy(paper):
            content_id = copy_id
        if not matches and content_id in used_ids:
            continue
        for stored in matches:
            candidates.pop(stored.paper_id, None)
        record = StoredPaper(
            paper_id=matches[0].paper_id if matches else content_id,
            content_id=content_id,
            revision=matches[0].revision + 1 if matches else 1,
            fingerprints=select_fingerprints(paper) | markers,
        )
        replaced_ids = tuple(stored.paper_id for stored in matches[1:])
        used_ids[content_id] = record.paper_id
        updates.append(PaperUpdate(paper, grouped.identity, record, replaced_ids, identical_id, flagged_ids))
    return updates


def match_roster_revision(
    grouped: GroupedPaper,
    stored_papers: Sequence[StoredPaper],
    is_id_used: Callable[[str], bool],
    networks: str,
    *,
    is_forced: bool,
) -> PaperUpdate | None:
    """Return the update for a paper of a roster, or None if it is unchanged and not `is_forced`.

    `stored_papers` are the paper's own latest revision, and the papers whose sheets it has taken over, which have an
    empty content ID. It revises a flagged one, or else its own, or else the oldest, and replaces the others. As in
    `match_revisions`, a paper with stale features never revises a flagged paper.
    """
    paper, identity = grouped.pages, grouped.identity
    is_stale = any(page_ref.file.is_stale(networks) for page_ref in paper)
    paper_id = compute_content_id(paper)
    content_id = derive_content_id(paper_id, [repr(identity), *(page_ref.file.name for page_ref in paper)])
    if not is_forced and [stored.content_id for stored in stored_papers] == [content_id]:
        return None
    flagged_ids = tuple(stored.paper_id for stored in stored_papers if is_stale and stored.verdict == "second_hand")
    matches = sorted(
        (stored for stored in stored_papers if stored.paper_id not in flagged_ids),
        key=lambda stored: (stored.verdict != "second_hand", not stored.content_id),
    )
    while not matches and is_id_used(paper_id):
        paper_id = derive_content_id(paper_id, ["used"])
    record = StoredPaper(
        paper_id=matches[0].paper_id if matches else paper_id,
        content_id=derive_content_id(content_id, ["stale"]) if is_stale else content_id,
        revision=matches[0].revision + 1 if matches else 1,
        fingerprints=frozenset(),
    )
    replaced_ids = tuple(stored.paper_id for stored in matches[1:])
    return PaperUpdate(paper, identity, record, replaced_ids, flagged_ids=flagged_ids)
