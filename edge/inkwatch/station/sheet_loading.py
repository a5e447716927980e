"""Builds a paper from its stored sheets, and loads its features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from inkwatch.features.records import FileFeatures
from inkwatch.grouping.records import GroupedPaper
from inkwatch.grouping.roster_papers import AssignedSheet, assemble_paper, build_unassigned_paper
from inkwatch.grouping.sheets import Sheet
from inkwatch.grouping.summaries import FileSummary, PageSummaryRef
from inkwatch.roster.records import select_sheet_codes
from inkwatch.station.feature_store import FeatureStore
from inkwatch.station.ledger import StaleFile
from inkwatch.station.sheet_store import SheetStore, StoredSheet

FEATURE_KEY_PREFIX = "sheets "


def get_feature_key(file_id: int) -> str:
    """Return the key of the group that holds the features of the sheet file `file_id`, and nothing else."""
    return f"{FEATURE_KEY_PREFIX}{file_id}"


def _assemble_sheets(stored_sheets: Sequence[StoredSheet], sheets: Sequence[Sheet]) -> GroupedPaper:
    """Return the paper of `sheets`. One that an operator assigned without a code fills the first vacant row."""
    paper = stored_sheets[-1].placement.paper
    if paper is None:
        # There are several if a later file has separated the front from its back.
        sheet = Sheet(tuple(page_ref for sheet in sheets for page_ref in sheet.pages), sheets[0].codes)
        return build_unassigned_paper(sheet, stored_sheets[0].placement.message, stored_sheets[0].pinned_exam)
    sheet_codes = [select_sheet_codes(paper, stored.placement.sheet_codes) for stored in stored_sheets]
    vacant_codes = ((code,) for code in paper.sheet_codes if not any(code in codes for codes in sheet_codes))
    return assemble_paper(
        [
            AssignedSheet(sheet, paper, codes or next(vacant_codes, ()))
            for sheet, codes in zip(sheets, sheet_codes, strict=True)
        ]
    )


class PaperLoader:
    """Loads papers, and parses a file that several of them share only once. Use one for a few papers only."""

    def __init__(self, sheets: SheetStore, features: FeatureStore, networks: str) -> None:
        self._sheets = sheets
        self._features = features
        self._networks = networks
        self._file_ids: dict[tuple[str, str | None], int] = {}  # The keys are names and hashes.
        self._get_summary = cache(self._read_summary)
        self._get_features = cache(self._read_features)

    def _read_summary(self, file_id: int) -> FileSummary:
        """Return the file's summary, with the networks of its stored features, or None if those are gone."""
        summary = self._sheets.get_file(file_id).summary
        self._file_ids[summary.name, summary.sha256] = file_id
        stored = self._features.read_summary(get_feature_key(file_id), summary.name, summary.sha256)
        return replace(summary, networks=stored.networks if stored else None)

    def _read_features(self, file_id: int) -> FileFeatures:
        summary = self._get_summary(file_id)
        if summary.is_stale(self._networks):
            return self._sheets.read_layout(file_id)
        return self._features.read_features(get_feature_key(file_id), summary.name)

    def _load_sheet(self, stored: StoredSheet) -> Sheet:
        """Return `stored`. A page that is never scored needs only its layout, so its file does not count as stale."""
        page_refs = []
        for file_id, number in stored.pages:
            summary = self._get_summary(file_id)
            if not stored.placement.paper or summary.pages[number - 1].is_blank:
                summary = replace(summary, networks=self._networks)
            page_refs.append(PageSummaryRef(summary, number))
        return Sheet(tuple(page_refs), stored.placement.codes)

    def assemble_paper(self, scope: str) -> GroupedPaper | None:
        """Return the paper `scope`, or None if it has no sheets."""
        stored_sheets = self._sheets.read_paper_sheets(scope)
        return _assemble_sheets(stored_sheets, list(map(self._load_sheet, stored_sheets))) if stored_sheets else None

    def get_key(self, file: FileSummary) -> StaleFile:
        """Return the key under which the features of `file`, which is in an assembled paper, are requested."""
        return StaleFile(get_feature_key(self._file_ids[file.name, file.sha256]), file.name, file.sha256)

    def load_features(self, file: FileSummary) -> FileFeatures:
        """Return the features of `file`, which is in an assembled paper, or its layout if they are stale or gone."""
        return self._get_features(self._file_ids[file.name, file.sha256])
