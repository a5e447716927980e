"""Fit the calibration of the writer model, and write it into the model file.

The writers are divided into folds. Each paper is described with population parameters, and scored by a fusion
network, that were fitted without its writer. The model file gets the population parameters of all writers, and the
average of the networks.
"""

import argparse
import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from scipy.optimize import minimize

from inkwatch.authorship.calibration import SCORER_NAMES, Calibration
from inkwatch.authorship.fusion import FusionNetwork
from inkwatch.authorship.heat_map import compute_heat_map_features
from inkwatch.authorship.linking.model import LINK_METADATA_KEY
from inkwatch.authorship.scoring import score_paper
from inkwatch.models import load_models
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY
from tools.evaluate.labeled_papers import LabeledPaper, load_labeled_papers
from tools.train.arguments import configure_threads
from tools.train.calibration import population
from tools.train.calibration.examples import Example, build_example, simulate_change
from tools.train.calibration.fusion import SegmentTable, average_networks, build_segment_table, train_fusion
from tools.train.calibration.linking import fit_link_model
from tools.train.networks import SymbolNetwork
from tools.train.onnx_files import write_metadata

_FOLD_COUNT = 4
_NETWORKS_PER_FOLD = 2
_TRAINING_COPY_COUNT = 3  # of each paper, with different simulated changes
# Training needs many changes of alphabet. Their size is only assumed, so they must not decide the threshold.
_TRAINING_ALPHABET_PROBABILITY = 0.28
_THRESHOLD_ALPHABET_PROBABILITY = 0.03
_MIN_SCORE_SCALE = 1e-6  # An optional scorer may give every clean paper the same score.
_HEAT_MAP_FEATURE_COUNT = 3
_HEAT_MAP_FALSE_ALARM_COST = 10


class _Fold(NamedTuple):
    """The papers of one fold's writers, under the population parameters of all other writers."""

    calibration: Calibration
    tables: list[SegmentTable]  # to train the other folds' networks
    examples: list[Example]  # to set the threshold


def _get_fold_index(paper: LabeledPaper) -> int:
    return zlib.adler32(paper.truth["writer"].encode()) % _FOLD_COUNT


def fit_population(papers: Sequence[LabeledPaper], label_count: int) -> Calibration:
    """Return a calibration with the population's parameters, whose fusion network and scores are still empty."""
    clean = [paper for paper in papers if paper.is_by_one_person]
    formulas = [paper for paper in clean if paper.truth["group"] == "formulas"]
    script_means = population.fit_script_means(clean)
    projection = population.fit_projection(clean, script_means)
    symbol_means, symbol_models = population.fit_symbol_models(formulas, label_count, SymbolNetwork.DIMENSIONS)
    return Calibration(
        script_means=script_means,
        projection=projection,
        prose_model=population.fit_window_model(clean, "prose", script_means, projection),
        formula_model=population.fit_window_model(formulas, "formula", script_means, projection),
        symbol_means=symbol_means,
        symbol_models=symbol_models,
        fusion=FusionNetwork(*np.empty((len(FusionNetwork._fields), 0))),
        heat_map_coefficients=np.zeros(_HEAT_MAP_FEATURE_COUNT),
        normalization=np.tile([0, 1], (len(SCORER_NAMES), 1)),
        weights=np.array([float(name == "runs") for name in SCORER_NAMES]),
        clean_scores=np.empty((0, len(SCORER_NAMES))),
    )


def _fit_heat_map(examples: Sequence[Example]) -> np.ndarray:
    """Return the normalized coefficients of a logistic regression in which none may be negative."""
    features = np.array([compute_heat_map_features(example.features) for example in examples])
    is_forged = np.array([example.is_forged for example in examples])

    def compute_cost(weights: np.ndarray) -> float:
        logits = features @ weights[1:] + weights[0]
        clean_costs = _HEAT_MAP_FALSE_ALARM_COST * np.logaddexp(0, logits)
        return float(np.mean(np.where(is_forged, np.logaddexp(0, -logits), clean_costs)))

    bounds = [(None, None), *[(0, None)] * features.shape[1]]
    coefficients = minimize(compute_cost, np.zeros(len(bounds)), bounds=bounds).x[1:]
    return coefficients / coefficients.sum()


def _build_fold(papers: Sequence[LabeledPaper], label_count: int, fold_index: int) -> _Fold:
    rng = np.random.default_rng(fold_index)
    calibration = fit_population([paper for paper in papers if _get_fold_index(paper) != fold_index], label_count)
    all_examples = [build_example(paper, calibration) for paper in papers if paper.lines]
    strangers = [example.features.window_embeddings.mean(0) for example in all_examples if not example.is_forged]
    originals = [example for example in all_examples if _get_fold_index(example.paper) == fold_index]
    copies = (
        simulate_change(rng, example, strangers, _TRAINING_ALPHABET_PROBABILITY)
        for example in originals * _TRAINING_COPY_COUNT
    )
    return _Fold(
        calibration=calibration,
        tables=[table for copy in copies if (table := build_segment_table(copy, calibration))],
        examples=[simulate_change(rng, example, strangers, _THRESHOLD_ALPHABET_PROBABILITY) for example in originals],
    )


def fit_calibration(papers: Sequence[LabeledPaper], label_count: int) -> tuple[Calibration, dict[str, list[float]]]:
    """Return the calibration, and the cross-validated scores of each paper that can be scored, by file name."""
    folds = [_build_fold(papers, label_count, index) for index in range(_FOLD_COUNT)]
    coefficients = _fit_heat_map([e for fold in folds for e in fold.examples if e.features.row_count > 1])
    networks, scored = [], []
    for index, fold in enumerate(folds):
        tables = [table for other in folds if other is not fold for table in other.tables]
        seeds = range(index * _NETWORKS_PER_FOLD, (index + 1) * _NETWORKS_PER_FOLD)
        networks.append(average_networks([train_fusion(tables, seed) for seed in seeds]))
        calibration = replace(fold.calibration, fusion=networks[-1], heat_map_coefficients=coefficients)
        results = (score_paper(example.features, calibration, np.inf, True) for example in fold.examples)
        scored += [(example, result.scores) for example, result in zip(fold.examples, results, strict=True) if result]

    clean_scores = np.array([scores for example, scores in scored if example.paper.is_by_one_person])
    low, location, high = np.quantile(clean_scores, (0.16, 0.5, 0.84), axis=0)
    scale = np.maximum((high - low) / 2, clean_scores.std(0) / 4).clip(_MIN_SCORE_SCALE)
    calibration = replace(
        fit_population(papers, label_count),
        fusion=average_networks(networks),
        heat_map_coefficients=coefficients,
        normalization=np.stack([location, scale], axis=1),
        clean_scores=(clean_scores - location) / scale,
    )
    return calibration, {e.paper.truth["file"]: ((scores - location) / scale).tolist() for e, scores in scored}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="output directory of tools.evaluate.cases; scores.json is added to it")
    parser.add_argument(
        "--model", type=Path, default=BUNDLED_MODEL_DIRECTORY / "writer.onnx", help="rewritten in place"
    )
    arguments = parser.parse_args()
    configure_threads(1)
    models = load_models(arguments.model)
    papers = load_labeled_papers(arguments.cases, arguments.model)
    calibration, scores = fit_calibration(papers, models.symbols.metadata["labels"])
    metadata = models.writer.metadata | {"calibration": calibration.to_metadata()}
    link_model = fit_link_model(papers, Calibration.from_metadata(metadata["calibration"]))
    metadata[LINK_METADATA_KEY] = link_model.to_metadata()
    write_metadata(onnx.load_from_string(models.writer.content), metadata, arguments.model)
    (arguments.cases / "scores.json").write_text(json.dumps(scores))
    print(f"prose: {calibration.prose_model}\nformulas: {calibration.formula_model}")
    print(f"threshold: {calibration.compute_threshold(0.005):.2f}, from {len(calibration.clean_scores)} clean papers")


if __name__ == "__main__":
    main()
