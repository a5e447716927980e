"""Report false alarms and recall on composed papers, with confidence intervals clustered by writer.

If the calibration was fitted on these papers, its cross-validated scores decide which count as flagged.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import beta

from inkwatch.authorship.calibration import SCORER_NAMES
from inkwatch.config import Settings
from inkwatch.pipeline import PaperClassifier
from inkwatch.protocol.results import Result
from tools.evaluate.labeled_papers import LabeledPaper, load_labeled_papers

_COARSE_DPI = 130
_FALSE_POSITIVE_RATES = (0.005, 0.01, 0.05)


@dataclass(frozen=True)
class ClassifiedPaper:
    """A paper with its result, and one score for each of `SCORER_NAMES`."""

    paper: LabeledPaper
    result: Result
    scores: np.ndarray
    is_flagged: bool


def compute_confidence_interval(outcomes: Sequence[bool], writers: Sequence[str]) -> tuple[float, float]:
    """Return the 95% Clopper-Pearson interval of the mean of `outcomes`.

    The sample size is reduced for the correlation among the outcomes of each writer (Korn and Graubard).
    """
    values = np.array(outcomes, float)
    writer_indices = np.unique(writers, return_inverse=True)[1]
    rate = values.mean()
    variance = np.sum(np.bincount(writer_indices, values - rate) ** 2) / len(values) ** 2
    effective_size = min(len(values), rate * (1 - rate) / variance) if variance else len(values)
    successes, failures = rate * effective_size, (1 - rate) * effective_size
    lower = beta.ppf(0.025, successes, failures + 1) if rate > 0 else 0
    upper = beta.ppf(0.975, successes + 1, failures) if rate < 1 else 1
    return float(lower), float(upper)


def _compute_line_f1(papers: Sequence[ClassifiedPaper]) -> float:
    """Return the F1 score of forged lines. A line is flagged if a region of the result contains its center."""
    true_positive_count = forged_count = flagged_count = 0
    for classified in papers:
        for line in classified.paper.truth["lines"]:
            center = np.reshape(line["box"], (2, 2)).mean(0)
            boxes = [region.box for region in classified.result.regions if region.page == line["page"]]
            is_forged = line["hand"] > 0
            is_flagged = any((center >= box[:2]).all() and (center <= box[2:]).all() for box in boxes)
            true_positive_count += is_forged and is_flagged
            forged_count += is_forged
            flagged_count += is_flagged
    return 2 * true_positive_count / (forged_count + flagged_count)


def _format_flag_count(papers: Sequence[ClassifiedPaper]) -> str:
    if not papers:
        return ""
    flags = [classified.is_flagged for classified in papers]
    lower, upper = compute_confidence_interval(flags, [classified.paper.truth["writer"] for classified in papers])
    return f"{sum(flags)} of {len(flags)} ({lower:.1%} to {upper:.1%})"


def _format_row(title: str, papers: Sequence[ClassifiedPaper]) -> str:
    forged = [classified for classified in papers if classified.paper.is_forged]
    cells = [
        title,
        str(len({classified.paper.truth["writer"] for classified in papers})),
        _format_flag_count([classified for classified in papers if not classified.paper.is_forged]),
        _format_flag_count(forged),
        str(sum(classified.result.reason is not None for classified in papers)),
        f"{_compute_line_f1(forged):.0%}" if forged else "",
    ]
    return f"| {' | '.join(cells)} |"


def _report_subsets(papers: Sequence[ClassifiedPaper]) -> None:
    print("| Papers | Writers | Clean flagged | Forged flagged | Undecided | Line F1 |\n|---|---|---|---|---|---|")
    # The threshold is set on these. Each other paper holds several people's writing even when it counts as clean.
    plain_papers = [item for item in papers if item.paper.has_one_person_per_hand]
    print(_format_row("all", plain_papers))
    print(_format_row("coarse scans", [item for item in plain_papers if item.paper.truth["dpi"] < _COARSE_DPI]))
    for key in ("group", "variation", "case"):
        for value in sorted({item.paper.truth[key] for item in papers}):
            subset = [item for item in plain_papers if item.paper.truth[key] == value]
            print(_format_row(f"{key}={value}", subset or [item for item in papers if item.paper.truth[key] == value]))


def _compute_miss_rates(scores: np.ndarray, is_forged: np.ndarray) -> np.ndarray:
    """Return the miss rates at the thresholds that flag 0, 1, 2, ... clean papers."""
    thresholds = np.sort(scores[~is_forged])[::-1]
    return np.array([np.mean(scores[is_forged] <= threshold) for threshold in thresholds])


def _plot_miss_rates(miss_rates_by_scorer: dict[str, np.ndarray], output_path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, miss_rates in miss_rates_by_scorer.items():
        axes.step(100 * np.arange(len(miss_rates)) / len(miss_rates), 100 * miss_rates, where="post", label=name)
    axes.set(xlabel="clean papers flagged, %", ylabel="forged papers missed, %", xlim=(0, 15), ylim=(0, 100))
    axes.set_yscale("symlog", linthresh=2)
    ticks = [0, 1, 2, 5, 10, 20, 50, 100]
    axes.set_yticks(ticks, [str(tick) for tick in ticks])
    axes.grid(alpha=0.3)
    axes.legend(loc="upper center", ncols=len(miss_rates_by_scorer), fontsize="small")
    figure.savefig(output_path, dpi=110, metadata={"Software": None})


def _report_scorers(papers: Sequence[ClassifiedPaper], plot_path: Path | None) -> None:
    scores = np.array([classified.scores for classified in papers])
    is_forged = np.array([classified.paper.is_forged for classified in papers])
    miss_rates_by_scorer: dict[str, np.ndarray] = {
        name: _compute_miss_rates(column, is_forged) for name, column in zip(SCORER_NAMES, scores.T, strict=True)
    }
    print(f"\n{sum(~is_forged)} clean papers and {sum(is_forged)} forged\n")
    print("| Scorer | Recall at 0.5% false alarms | at 1% | at 5% |\n|---|---|---|---|")
    for name, miss_rates in miss_rates_by_scorer.items():
        recalls = [1 - miss_rates[int(rate * len(miss_rates))] for rate in _FALSE_POSITIVE_RATES]
        print(f"| {name} |", *(f"{recall:.1%} |" for recall in recalls))
    if plot_path:
        _plot_miss_rates(miss_rates_by_scorer, plot_path)


def _classify_papers(case_directory: Path) -> list[ClassifiedPaper]:
    settings, scores_path = Settings(), case_directory / "scores.json"
    classifier = PaperClassifier(settings, run_all_scorers=True)
    threshold = classifier.calibration.compute_threshold(settings.checking.false_positive_rate)
    validated_scores = json.loads(scores_path.read_text()) if scores_path.exists() else {}
    papers = []
    for paper in load_labeled_papers(case_directory):
        classification = classifier.classify_paper(paper.paper)
        scores, is_flagged = np.full(len(SCORER_NAMES), -np.inf), False
        if classification.scoring:
            scores = np.array(validated_scores.get(paper.truth["file"], classification.scoring.scores))
            is_flagged = bool(classifier.calibration.combine_scores(scores) > threshold)
        papers.append(ClassifiedPaper(paper, classification.result, scores, is_flagged))
    return papers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="output directory of tools.evaluate.cases")
    parser.add_argument("--plot", type=Path, help="image file for the plot of misses against false alarms")
    arguments = parser.parse_args()
    papers = _classify_papers(arguments.directory)
    _report_subsets(papers)
    _report_scorers(
        [
            classified
            for classified in papers
            if np.isfinite(classified.scores).all() and classified.paper.has_one_person_per_hand
        ],
        arguments.plot,
    )


if __name__ == "__main__":
    main()
