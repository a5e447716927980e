"""The losses of the writer networks: a cosine margin over writers, or distillation from a trained network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.train.writer.network import GEOMETRY, IDENTITY_DIMENSIONS, ORIENTATIONS, WindowDescription, WriterNetwork
from tools.train.writer.sampler import GROUP_SIZE, Batch, WindowSampler

_WINDOW_SCALE, _WINDOW_MARGIN = 20.0, 0.1
_GROUP_SCALE, _GROUP_MARGIN = 28.0, 0.2
_EXCLUDED_LOGIT = -100.0
_CENTERING_WEIGHT = 3.0
_GEOMETRY_WEIGHT = 3.0
_ATTRIBUTE_WEIGHT = 0.3
_ESTIMATION_GROUP_COUNT = 64
_CLASS_MOMENTUM = 0.7
_DISTILLED_GROUP_WEIGHT = 2.0
_DISTILLED_ATTRIBUTE_WEIGHT = 0.04


def _average_groups(values: Tensor) -> Tensor:
    return values.view(-1, GROUP_SIZE, values.shape[-1]).mean(1)


def _average_masked(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def compute_script_losses(logits: Tensor, script_weights: Tensor) -> Tensor:
    """Return the negative log of the probability of the classes that fit each window, weighted by their fit."""
    return -((logits.softmax(1) * script_weights).sum(1) + 1e-4).log()


class MarginLoss(nn.Module):
    """Trains from the labels. Each class has an identity vector and a geometry.

    These are learned. If their gradients are turned off, they follow the outputs as moving averages, which suits
    a short fine-tuning that samples each class only a few times.
    """

    def __init__(self, sampler: WindowSampler) -> None:
        super().__init__()
        self.centers = nn.Parameter(0.1 * torch.randn(sampler.class_count, IDENTITY_DIMENSIONS))
        self.geometries = nn.Parameter(torch.zeros(sampler.class_count, len(GEOMETRY)))
        device, orientation_count = sampler.writer_domains.device, len(ORIENTATIONS)
        domains = sampler.writer_domains[:, None] * orientation_count + torch.arange(orientation_count, device=device)
        self._class_domains = domains.flatten()
        self._is_trained = (sampler.writer_weights > 0).repeat_interleave(orientation_count)
        self._is_attributed = torch.tensor([file.group != "unattributed" for file in sampler.files], device=device)
        self._is_oriented = sampler.is_left_to_right

    @torch.no_grad()
    def estimate_classes(self, network: WriterNetwork, sampler: WindowSampler) -> None:
        """Set each class's identity vector and geometry from the outputs of a trained `network`."""
        for classes in self._is_trained.nonzero()[:, 0].split(_ESTIMATION_GROUP_COUNT):
            batch = sampler.sample_groups(classes // len(ORIENTATIONS), classes % len(ORIENTATIONS), GROUP_SIZE)
            description = network.eval()(batch.windows)
            self.centers[classes] = functional.normalize(_average_groups(description.identity))
            self.geometries[classes] = _average_groups(description.geometry - batch.geometry)

    @torch.no_grad()
    def _move_classes(self, description: WindowDescription, batch: Batch, classes: Tensor) -> None:
        means = functional.normalize(_average_groups(description.identity))
        self.centers[classes] = functional.normalize(torch.lerp(means, self.centers[classes], _CLASS_MOMENTUM))
        geometries = _average_groups(description.geometry - batch.geometry)
        self.geometries[classes] = torch.lerp(geometries, self.geometries[classes], _CLASS_MOMENTUM)

    def _compute_identity_loss(self, identity: Tensor, classes: Tensor, is_attributed: Tensor) -> Tensor:
        windows, centers = identity.view(len(classes), GROUP_SIZE, -1), functional.normalize(self.centers)
        means, domains = functional.normalize(windows.mean(1)), self._class_domains[classes]
        mask = torch.where(self._is_trained & (self._class_domains == domains[:, None]), 0, _EXCLUDED_LOGIT)
        is_target = classes[:, None] == torch.arange(len(centers), device=classes.device)
        window_logits = _WINDOW_SCALE * (windows @ centers.T - _WINDOW_MARGIN * is_target[:, None]) + mask[:, None]
        group_logits = _GROUP_SCALE * (means @ centers.T - _GROUP_MARGIN * is_target) + mask
        window_losses = window_logits.logsumexp(2) - (window_logits * is_target[:, None]).sum(2)
        losses = (window_losses.mean(1) + functional.cross_entropy(group_logits, classes, reduction="none")) / 2
        # Centering every domain on the origin keeps the script out of the identity.
        is_rival = (domains[:, None] == domains) & (classes[:, None] != classes) & is_attributed
        return _average_masked(losses, is_attributed) + _CENTERING_WEIGHT * _average_masked(means @ means.T, is_rival)

    def forward(self, description: WindowDescription, batch: Batch) -> Tensor:
        classes = batch.writers * len(ORIENTATIONS) + batch.orientations
        is_attributed = self._is_attributed[batch.writers]

        def expand(values: Tensor) -> Tensor:
            return values.repeat_interleave(GROUP_SIZE, 0)

        expected_geometry = batch.geometry + expand(self.geometries[classes])
        geometry_losses = functional.smooth_l1_loss(description.geometry, expected_geometry, reduction="none", beta=0.1)
        script_losses = compute_script_losses(description.script_logits, batch.script_weights)
        orientation_losses = functional.cross_entropy(
            description.orientation_logits, expand(batch.orientations), reduction="none"
        )
        loss = (
            self._compute_identity_loss(description.identity, classes, is_attributed)
            + _GEOMETRY_WEIGHT * _average_masked(geometry_losses.sum(1), expand(is_attributed))
            + _ATTRIBUTE_WEIGHT * _average_masked(script_losses, expand(batch.orientations == 0))
            + _ATTRIBUTE_WEIGHT * _average_masked(orientation_losses, expand(self._is_oriented[batch.writers]))
        )
        if not self.centers.requires_grad:
            self._move_classes(description, batch, classes)
        return loss


def compute_distillation_loss(student: WindowDescription, teacher: WindowDescription) -> Tensor:
    """Return how far `student` is from `teacher`. An error that a whole group shares counts for more."""
    errors = torch.cat([student.identity - teacher.identity, student.geometry - teacher.geometry], 1)
    loss = errors.square().sum(1).mean() + _DISTILLED_GROUP_WEIGHT * _average_groups(errors).square().sum(1).mean()
    for logits, target_logits in zip(student[2:], teacher[2:], strict=True):
        loss = loss + _DISTILLED_ATTRIBUTE_WEIGHT * functional.cross_entropy(logits, target_logits.softmax(1))
    return loss


class Objective(nn.Module):
    """The loss of a batch for `network`: distillation if there is a `teacher`, and else the margin loss."""

    def __init__(self, network: WriterNetwork, sampler: WindowSampler, teacher: WriterNetwork | None) -> None:
        super().__init__()
        self.network = network
        self.margin_loss = None if teacher else MarginLoss(sampler)
        self._teachers = [teacher.eval()] if teacher else []  # a list keeps it out of the parameters and checkpoints

    def forward(self, batch: Batch) -> Tensor:
        device_type = batch.windows.device.type
        with torch.autocast(device_type, torch.bfloat16, enabled=device_type == "cuda"):
            description = self.network(batch.windows)
            with torch.no_grad():
                targets = [teacher(batch.windows) for teacher in self._teachers]
        if self.margin_loss:
            return self.margin_loss(description, batch)
        return compute_distillation_loss(description, targets[0])
