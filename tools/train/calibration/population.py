"""Estimates how embeddings vary within one hand and between hands, by the method of moments, from clean papers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from inkwatch.authorship.likelihood_ratio import VarianceModel
from inkwatch.features.records import EMBEDDING_DTYPE, LineFeatures
from tools.evaluate.labeled_papers import LabeledPaper
from tools.train.writer.network import IDENTITY_DIMENSIONS

_SCRIPT_RIDGE = 20.0  # in lines; a script class that is rarely seen gets the overall mean
_SHRINKAGE = 0.3  # of the nuisance covariance towards the identity matrix; less overfits a few hundred writers
_MIN_LINE_COUNT = 6
_MIN_VARIANCE = 1e-3
_SYMBOL_PRIOR_WRITER_COUNT = 4  # the weight of the average over all labels in each label's variances


class _Sample(NamedTuple):
    """The vectors of one paper, as an array for each line."""

    writer: str
    lines: list[np.ndarray]


def _get_identities(line: LineFeatures) -> np.ndarray:
    embeddings = np.frombuffer(line.window_embeddings, EMBEDDING_DTYPE).reshape(len(line.window_weights), -1)
    return embeddings[:, :IDENTITY_DIMENSIONS].astype(float)


def _compute_second_moment(vectors: Iterable[np.ndarray]) -> np.ndarray:
    stacked = np.vstack(list(vectors))
    return stacked.T @ stacked / len(stacked)


def _center_rows(vectors: np.ndarray) -> np.ndarray:
    """Return the residuals from the mean, scaled so that their second moment is an unbiased covariance."""
    return (vectors - vectors.mean(0)) * np.sqrt(len(vectors) / (len(vectors) - 1))


def _compute_half_means(sample: _Sample) -> list[np.ndarray]:
    middle = len(sample.lines) // 2
    return [np.vstack(half).mean(0) for half in (sample.lines[:middle], sample.lines[middle:])]


def _fit_variance_model(samples: Sequence[_Sample]) -> VarianceModel:
    """Fit the four variances. The two halves of a paper stand for two occasions, since most variations change one."""
    window = np.mean(np.vstack([_center_rows(line) for _, lines in samples for line in lines if len(line) > 1]) ** 2)
    line_terms, occasion_terms, halves = [], [], []
    for _, lines in samples:
        means, counts = np.array([line.mean(0) for line in lines]), np.array([len(line) for line in lines])
        line_terms += list(np.mean(np.diff(means, axis=0) ** 2, 1) - window * (1 / counts[1:] + 1 / counts[:-1]))
    line = max(np.mean(line_terms) / 2, _MIN_VARIANCE * window)
    for sample in samples:
        first, second = _compute_half_means(sample)
        noise = 4 * (window / sum(map(len, sample.lines)) + line / len(sample.lines))
        occasion_terms.append((np.mean((first - second) ** 2) - noise) / 2)
        halves.append((first, second))
    writer = max(np.mean([first * second for first, second in halves]), _MIN_VARIANCE * window)
    covariance = _compute_second_moment(first - second for first, second in halves)
    return VarianceModel(
        writer_variance=float(writer),
        occasion_variance=float(max(np.mean(occasion_terms), _MIN_VARIANCE * window)),
        line_variance=float(line),
        window_variance=float(window),
        effective_dimensions=float(np.trace(covariance) ** 2 / np.sum(covariance**2)),
    )


def fit_script_means(papers: Sequence[LabeledPaper]) -> np.ndarray:
    """Regress the identity vectors on the script probabilities. Every writer has the same weight."""
    lines_by_writer: dict[str, list[LineFeatures]] = defaultdict(list)
    for paper in papers:
        lines_by_writer[paper.truth["writer"]] += [line for _, line in paper.lines]
    lines = [line for lines in lines_by_writer.values() for line in lines]
    weights = np.array([_MIN_LINE_COUNT / len(lines) for lines in lines_by_writer.values() for _ in lines])[:, None]
    scripts = np.array([line.script_probabilities for line in lines])
    identities = np.array([_get_identities(line).mean(0) for line in lines])
    mean = np.average(identities, axis=0, weights=weights[:, 0])
    normal_matrix = scripts.T @ (weights * scripts) + _SCRIPT_RIDGE * np.eye(scripts.shape[1])
    return mean + np.linalg.solve(normal_matrix, scripts.T @ (weights * (identities - mean)))


def _collect_samples(papers: Sequence[LabeledPaper], kind: str, script_means: np.ndarray) -> list[_Sample]:
    samples = []
    for paper in papers:
        lines = [
            _get_identities(line) - line.script_probabilities @ script_means
            for _, line in paper.lines
            if line.kind == kind
        ]
        if len(lines) >= _MIN_LINE_COUNT:
            samples.append(_Sample(paper.truth["writer"], lines))
    return samples


def fit_projection(papers: Sequence[LabeledPaper], script_means: np.ndarray) -> np.ndarray:
    """Partly whiten the differences between the halves of a paper, and scale the within-line variance of prose to 1."""
    prose = _collect_samples(papers, "prose", script_means)
    samples = prose + _collect_samples(papers, "formula", script_means)
    values, vectors = np.linalg.eigh(_compute_second_moment(np.subtract(*_compute_half_means(s)) for s in samples))
    projection = vectors / np.sqrt(values + _SHRINKAGE * values.mean())
    within = _compute_second_moment(_center_rows(line) for _, lines in prose for line in lines if len(line) > 1)
    return projection / np.sqrt(np.trace(projection.T @ within @ projection) / len(within))


def fit_window_model(
    papers: Sequence[LabeledPaper], kind: str, script_means: np.ndarray, projection: np.ndarray
) -> VarianceModel:
    samples = _collect_samples(papers, kind, script_means)
    return _fit_variance_model([_Sample(writer, [line @ projection for line in lines]) for writer, lines in samples])


def fit_symbol_models(
    papers: Sequence[LabeledPaper], label_count: int, dimensions: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each symbol label's mean embedding, and the fields of its `VarianceModel`."""
    styles: dict[int, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for paper in papers:
        for _, line in paper.lines:
            embeddings = np.frombuffer(line.symbol_embeddings, EMBEDDING_DTYPE).reshape(-1, dimensions).astype(float)
            for label, embedding in zip(line.symbol_labels, embeddings, strict=True):
                styles[label][paper.truth["writer"]].append(embedding)
    means, moments = np.zeros((label_count, dimensions)), np.zeros((label_count, 3))
    writer_counts = np.zeros((label_count, 1))
    for label, by_writer in styles.items():
        groups = [np.array(group) for group in by_writer.values()]
        centers = np.array([group.mean(0) for group in groups])
        means[label] = centers.mean(0)
        residuals = [_center_rows(group) for group in groups if len(group) > 1]
        if len(residuals) > 1:
            within = _compute_second_moment(residuals)
            within_variance = np.trace(within) / dimensions
            between_variance = centers.var(0, ddof=1).mean() - within_variance * np.mean([1 / len(g) for g in groups])
            moments[label] = between_variance, within_variance, np.trace(within) ** 2 / np.sum(within**2)
            writer_counts[label] = len(residuals)
    average = np.sum(moments * writer_counts, 0) / writer_counts.sum()
    moments = (writer_counts * moments + _SYMBOL_PRIOR_WRITER_COUNT * average) / (
        writer_counts + _SYMBOL_PRIOR_WRITER_COUNT
    )
    # Rare labels have unreliable means, and count for nothing. The symbols of one line share most of their variation.
    models = [
        VarianceModel(max(between, 0) * (count > 1), 0, within / 2, within / 2, effective_dimensions)
        for (between, within, effective_dimensions), count in zip(moments, writer_counts[:, 0], strict=True)
    ]
    return means, np.array(models)
