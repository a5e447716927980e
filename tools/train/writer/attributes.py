"""Fit the geometry, script and orientation outputs of a writer checkpoint to convergence, on frozen features.

A short fine-tuning leaves these linear outputs far from their optimum.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from tools.train.writer.losses import compute_script_losses
from tools.train.writer.network import ATTRIBUTE_SIZES, ORIENTATIONS, WriterNetwork, load_network
from tools.train.writer.sampler import WindowSampler
from tools.train.writer.strips import build_strips

_WRITERS_PER_BATCH = 16
_UPRIGHT_GROUP_COUNT = 3  # for each writer; one more group has a random other orientation
_UNATTRIBUTED_BOOST = 3  # those sources hold most of the print and Greek
_GEOMETRY_RIDGE = 0.03
_CLASSIFIER_DECAY = 1e-3
_MAX_ITERATION_COUNT = 150


def _fit_geometry(features: Tensor, geometries: Tensor) -> Tensor:
    """Regress the applied geometry on the features. Both are shaped (writers, groups, ...), and centered by writer."""
    x, y = ((values - values.mean(1, keepdim=True)).flatten(0, 1) for values in (features, geometries))
    return torch.linalg.solve(x.T @ x + _GEOMETRY_RIDGE * len(x) * torch.eye(x.shape[1]), x.T @ y)


def _fit_classifier(features: Tensor, class_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights and biases of a linear classifier. `class_weights` says how well each class fits each row."""
    weights = torch.zeros(features.shape[1], class_weights.shape[1], requires_grad=True)
    biases = torch.zeros(class_weights.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, biases], max_iter=_MAX_ITERATION_COUNT, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = compute_script_losses(features @ weights + biases, class_weights).mean()
        loss = loss + _CLASSIFIER_DECAY * weights.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return weights.detach(), biases.detach()


def fit_attributes(network: WriterNetwork, sampler: WindowSampler, writer_count: int) -> None:
    """Replace the weights of `network.attributes`, from windows of `writer_count` random draws of a writer."""
    boosts = torch.tensor([_UNATTRIBUTED_BOOST if file.group == "unattributed" else 1 for file in sampler.files])
    writers = torch.multinomial(sampler.writer_weights * boosts, writer_count, replacement=True)
    orientations = functional.pad(torch.randint(1, len(ORIENTATIONS), (writer_count, 1)), (_UPRIGHT_GROUP_COUNT, 0))
    group_writers, parts = writers[:, None].expand_as(orientations), []
    for indices in torch.arange(writer_count).split(_WRITERS_PER_BATCH):
        batch = sampler.sample_groups(group_writers[indices].flatten(), orientations[indices].flatten(), 2)
        with torch.no_grad():  # The second window of a group only supplies the neighboring lines.
            parts.append((network.pool_features(batch.windows[::2]), batch.geometry[::2], batch.script_weights[::2]))
    features, geometries, scripts = (
        torch.cat(values).unflatten(0, orientations.shape) for values in zip(*parts, strict=True)
    )
    scale, mean = torch.std_mean(features.flatten(0, 1), 0)
    scale = scale + 0.01 * scale.mean()
    features, is_upright = (features - mean) / scale, orientations == 0
    is_oriented = sampler.is_left_to_right[group_writers]
    upright = slice(_UPRIGHT_GROUP_COUNT)
    heads: Sequence[tuple[Tensor, Tensor]] = (
        (_fit_geometry(features[:, upright], geometries[:, upright]), torch.zeros(ATTRIBUTE_SIZES[0])),
        _fit_classifier(features[is_upright], scripts[is_upright]),
        _fit_classifier(
            features[is_oriented], functional.one_hot(orientations[is_oriented], len(ORIENTATIONS)).float()
        ),
    )
    weights, biases = (torch.cat(values, -1) for values in zip(*heads, strict=True))
    network.attributes.weight.data = (weights / scale[:, None]).T.contiguous()
    network.attributes.bias.data = biases - (mean / scale) @ weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="training data, laid out as docs/training.md says")
    parser.add_argument("--work", type=Path, default=Path("build"), help="directory of the fonts and the strip cache")
    parser.add_argument("--checkpoint", type=Path, default=Path("build/writer.pt"), help="rewritten in place")
    parser.add_argument("--writers", type=int, default=12000, help="number of draws of a writer, with 4 windows each")
    parser.add_argument("--without-formulas", action="store_true", help="leave out the non-commercial formula set")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    directory, files = build_strips(arguments.data, arguments.work, not arguments.without_formulas)
    network, saved = load_network(arguments.checkpoint), torch.load(arguments.checkpoint, map_location="cpu")
    fit_attributes(network, WindowSampler(directory, files, torch.device("cpu")), arguments.writers)
    torch.save(saved | {"network": network.state_dict()}, arguments.checkpoint)


if __name__ == "__main__":
    main()
