"""Turns the features of a paper into its result. Every command uses this one path."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import compress
from pathlib import PurePath

import numpy as np
from threadpoolctl import ThreadpoolController

from inkwatch.authorship.calibration import to_unit_score
from inkwatch.authorship.heat_map import HeatMap, compute_heat
from inkwatch.authorship.paper_features import NumberedLines, PaperFeatures
from inkwatch.authorship.regions import merge_line_boxes
from inkwatch.authorship.scoring import ScoringResult, count_page_writers, score_paper
from inkwatch.authorship.site_calibration import load_calibration
from inkwatch.config import Settings, Zone
from inkwatch.errors import Reason
from inkwatch.features.coverage import Coverage
from inkwatch.features.records import FileFeatures, PageFeatures
from inkwatch.grouping.papers import PageRef, Paper, compute_content_id, get_pages_by_number
from inkwatch.grouping.records import PaperIdentity
from inkwatch.models import load_models
from inkwatch.protocol.results import (
    Page,
    Passage,
    PixelBox,
    Place,
    Provenance,
    Readings,
    Result,
    SourceFile,
    Unchecked,
    Verdict,
)
from inkwatch.provenance import add_roster_digest, build_provenance

_THREAD_POOLS = ThreadpoolController()
_THREAD_LIMIT_LOCK = threading.Lock()  # the BLAS thread limit is global to the process

_MANY_HANDS_WRITER_COUNT = 5
_SCREENING_MARGIN = 2.5  # below the threshold, in standard deviations of the scores of clean papers
_INCONCLUSIVE_MESSAGES = {
    Reason.BLANK: "every page is blank",
    Reason.TOO_LITTLE_INK: "there is too little handwriting to compare",
    Reason.MANY_HANDS: "this looks like several candidates' papers. Set papers.by (--paper) to say where each ends",
}


@dataclass(frozen=True)
class Classification:
    """The result of a paper and, as far as they could be computed, the lines, features and scores behind it."""

    result: Result
    lines: NumberedLines = ()
    features: PaperFeatures | None = None
    scoring: ScoringResult | None = None

    @cached_property
    def heat_maps(self) -> dict[int, HeatMap]:
        """The heat map of each page number. A page without scored lines has an empty one."""
        heat_maps: dict[int, HeatMap] = defaultdict(list)
        if self.features and self.scoring:
            heat_values = compute_heat(self.features, self.scoring.reference_row_mask)
            windows = ((page_number, box) for page_number, line in self.lines for box in line.window_boxes)
            for (page_number, box), heat_value in zip(windows, heat_values.tolist(), strict=True):
                heat_maps[page_number].append((box, heat_value))
        return heat_maps


@dataclass(frozen=True, kw_only=True)
class _Outcome:
    """The fields of a `Result` that depend on the analysis of the handwriting."""

    verdict: Verdict
    reason: Reason | None = None
    message: str | None = None
    score: float = 0.0
    checked_fraction: float = 0.0
    regions: Sequence[Passage] = ()
    reference: Sequence[Place] = ()
    not_checked: Sequence[Unchecked] = ()


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """The workers use every core, and BLAS threads that spin after each small matrix product would slow them."""
    with _THREAD_LIMIT_LOCK, _THREAD_POOLS.limit(limits=1, user_api="blas"):
        yield


class PaperClassifier:
    """Classifies papers under `settings`. With `run_all_scorers`, the scorers that have no weight run too."""

    def __init__(self, settings: Settings, run_all_scorers: bool = False) -> None:
        self._station_id = settings.station_id
        self._ignored_zones = settings.checking.ignore
        self._run_all_scorers = run_all_scorers
        models = load_models(settings.checking.writer_model)
        self.writer_model = models.writer
        self.calibration = load_calibration(models.writer, settings.checking)
        self._threshold = self.calibration.compute_threshold(settings.checking.false_positive_rate)
        self.provenance = build_provenance(settings, models, self._threshold, uses_roster=False)
        self._roster_provenance = build_provenance(settings, models, self._threshold, uses_roster=True)

    def get_provenance(self, identity: PaperIdentity) -> Provenance:
        """Return the `made_by` of a paper with `identity`."""
        if identity.uses_roster:
            return add_roster_digest(self._roster_provenance, identity.roster_entry)
        return self.provenance

    def classify_paper(self, paper: Paper, identity: PaperIdentity | None = None) -> Classification:
        """Return the classification of `paper`, labeled with `identity`. Concurrent calls run one at a time."""
        identity = identity or PaperIdentity()
        if identity.unassigned_message:
            outcome = _build_inconclusive_outcome(Reason.UNASSIGNED_SHEET, [], identity.unassigned_message)
            return Classification(self._build_result(paper, identity, outcome))
        return self._classify(paper, identity, self._threshold)

    def is_clearly_one_hand(self, pages: Sequence[PageFeatures]) -> bool:
        """Return whether the paper of `pages` is `one_hand`, and scores `_SCREENING_MARGIN` below the threshold."""
        file = FileFeatures("", "", "", tuple(pages))
        paper = tuple(PageRef(file, index + 1) for index in range(len(pages)))
        classification = self._classify(paper, PaperIdentity(), threshold=math.inf)  # No passages are needed.
        return (
            classification.result.verdict == "one_hand"
            and classification.scoring is not None
            and classification.scoring.combined_score < self._threshold - _SCREENING_MARGIN
        )

    @_limit_blas_threads()
    def _classify(self, paper: Paper, identity: PaperIdentity, threshold: float) -> Classification:
        for page_ref in paper:
            if page_ref.file.error:
                reason, message = page_ref.file.error
                outcome = _Outcome(verdict="rejected", reason=reason, message=f"{page_ref.file.name}: {message}")
                return Classification(self._build_result(paper, identity, outcome))

        pages = get_pages_by_number(paper)
        lines, unchecked = self._select_lines(paper)
        if not lines:
            return Classification(self._build_result(paper, identity, _build_unscored_outcome(pages, lines, unchecked)))
        features = PaperFeatures.from_lines(lines, pages, self.calibration)
        if count_page_writers(features, _MANY_HANDS_WRITER_COUNT) == _MANY_HANDS_WRITER_COUNT:
            return Classification(
                self._build_result(paper, identity, _build_inconclusive_outcome(Reason.MANY_HANDS, unchecked))
            )
        scoring = score_paper(features, self.calibration, threshold, self._run_all_scorers)
        if scoring is None:
            outcome = _build_unscored_outcome(pages, lines, unchecked)
            return Classification(self._build_result(paper, identity, outcome), lines, features)
        outcome = _build_scored_outcome(pages, lines, unchecked, features, scoring)
        return Classification(self._build_result(paper, identity, outcome), lines, features, scoring)

    def _select_lines(self, paper: Paper) -> tuple[NumberedLines, list[Unchecked]]:
        """Return the lines to score, and the regions that are excluded, among them the lines in ignored zones."""
        lines = []
        unchecked = []
        for page_number, page in get_pages_by_number(paper).items():
            unchecked += [Unchecked(page=page_number, box=box, reason=reason) for reason, box in page.unchecked]
            for line in page.lines:
                if any(_is_in_zone(zone, page_number, page, line.box) for zone in self._ignored_zones):
                    unchecked.append(Unchecked(page=page_number, box=line.box, reason="zone"))
                else:
                    lines.append((page_number, line))
        return lines, unchecked

    def _build_result(self, paper: Paper, identity: PaperIdentity, outcome: _Outcome) -> Result:
        # A scanner that reuses a name can give one paper two files of that name.
        page_files = [SourceFile(name=page_ref.file.name, sha256=page_ref.file.sha256) for page_ref in paper]
        file_indices = {file: index for index, file in enumerate(dict.fromkeys(page_files))}
        return Result(
            **vars(outcome),
            **Readings.merge_pages(
                {page_number: page.readings for page_number, page in get_pages_by_number(paper).items()}
            ),
            station=self._station_id,
            paper_id=compute_content_id(paper),
            batch=str(PurePath(paper[0].file.name).parent),
            exam=identity.exam,
            candidate=identity.candidate,
            sheet_codes=list(identity.sheet_codes),
            missing_sheets=list(identity.missing_sheets),
            superseded=list(identity.superseded),
            threshold=to_unit_score(self._threshold),
            files=list(file_indices),
            pages=_describe_pages(paper, [file_indices[file] for file in page_files]),
            device=paper[-1].file.device,
            made_by=self.get_provenance(identity),
            checked_at=datetime.now(UTC).replace(microsecond=0),
        )


def _is_in_zone(zone: Zone, page_number: int, page: PageFeatures, box: PixelBox) -> bool:
    """Return whether the center of `box` lies in `zone`, which is given in fractions of the upright page."""
    if zone.page not in (None, page_number):
        return False
    x = (box[0] + box[2]) / (2 * page.size[0])
    y = (box[1] + box[3]) / (2 * page.size[1])
    for _ in range(page.rotation // 90):
        x, y = 1 - y, x
    if page.mirrored:
        x = 1 - x
    left, top, right, bottom = zone.box
    return left <= x <= right and top <= y <= bottom


def _describe_pages(paper: Paper, file_indices: Sequence[int]) -> list[Page]:
    return [
        Page(
            number=page_number,
            width=page.size[0],
            height=page.size[1],
            dpi=round(page.dpi),
            dpi_measured=page.dpi_measured,
            rotation=page.rotation,
            mirrored=page.mirrored,
            blank=page.blank,
            file=file_indices[page_number - 1],
            file_page=page_ref.number,
            codes=list(page.barcodes),
            symbol_coded=page.symbol_coded,
        )
        for page_number, page_ref in enumerate(paper, 1)
        if (page := page_ref.page)
    ]


def _build_inconclusive_outcome(reason: Reason, unchecked: list[Unchecked], message: str | None = None) -> _Outcome:
    message = message or _INCONCLUSIVE_MESSAGES[reason]
    return _Outcome(verdict="inconclusive", reason=reason, message=message, not_checked=unchecked)


def _build_unscored_outcome(
    pages: Mapping[int, PageFeatures], lines: NumberedLines, unchecked: list[Unchecked]
) -> _Outcome:
    """Return the outcome of a paper whose `lines`, if any, are too few to score."""
    unchecked = unchecked + [Unchecked(page=page, box=line.box, reason="too_little_ink") for page, line in lines]
    if defects := Coverage.measure(pages, (), (), unchecked).describe_defects():
        return _build_inconclusive_outcome(defects.reason, unchecked, defects.message)
    return _build_inconclusive_outcome(Reason.TOO_LITTLE_INK if unchecked else Reason.BLANK, unchecked)


def _merge_lines(lines: NumberedLines, line_mask: np.ndarray) -> list[Place]:
    """Return a region for each run of selected lines that have the same orientation."""
    upside_down_mask = np.array([line.upside_down for _, line in lines])
    regions = [
        Place(page=page, box=box, upside_down=upside_down)
        for upside_down in (False, True)
        for page, box in merge_line_boxes(lines, line_mask & (upside_down_mask == upside_down))
    ]
    return sorted(regions, key=lambda region: region.page)


def _build_scored_outcome(
    pages: Mapping[int, PageFeatures],
    lines: NumberedLines,
    unchecked: list[Unchecked],
    features: PaperFeatures,
    scoring: ScoringResult,
) -> _Outcome:
    """Return the outcome of a scored paper. A gap in its coverage prevents `one_hand`, but not `second_hand`."""
    uncomparable_mask = np.array([line.kind not in scoring.compared_kinds for _, line in lines])
    boxes = [(page, line.box) for page, line in lines]
    coverage = Coverage.measure(
        pages, list(compress(boxes, ~uncomparable_mask)), list(compress(boxes, uncomparable_mask)), unchecked
    )
    uncomparable_regions = _merge_lines(lines, uncomparable_mask)
    outcome = _Outcome(
        verdict="one_hand",
        score=to_unit_score(scoring.combined_score),
        checked_fraction=coverage.checked_fraction,
        not_checked=unchecked + [Unchecked(**dict(region), reason="too_little_ink") for region in uncomparable_regions],
    )
    if not scoring.passages:
        gap = coverage.find_gap()
        return replace(outcome, verdict="inconclusive", reason=gap.reason, message=gap.message) if gap else outcome

    regions = [
        Passage(**dict(region), score=to_unit_score(passage.score))
        for passage in scoring.passages
        for region in _merge_lines(lines, passage.row_mask[features.line_rows])
    ]
    regions.sort(key=lambda region: (region.page, region.box[1]))
    reference = _merge_lines(lines, scoring.reference_row_mask[features.line_rows])
    return replace(outcome, verdict="second_hand", regions=regions, reference=reference)
