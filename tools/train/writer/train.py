"""Train a writer network from the writers' labels, or distill one from a teacher. The same command resumes it."""

import argparse
import time
from pathlib import Path

import torch

from tools.train.muon import Muon
from tools.train.writer.losses import Objective
from tools.train.writer.network import WriterNetwork, load_network
from tools.train.writer.restore import load_from_onnx, unfold_batch_norms
from tools.train.writer.sampler import GROUP_SIZE, WindowSampler
from tools.train.writer.strips import build_strips
from tools.train.writer.validation import HoldoutTrials

_WARMUP_STEPS = 150
_DECAY_FRACTION = 0.75  # the learning rate falls linearly to zero over this last fraction of the training
_SYNCHRONIZE_EVERY_STEPS = 10
_NORM_GROUP_COUNT = 128  # to measure the batch norms of a restored network
_REPORT_COUNT = 4
_MAX_REPORT_INTERVAL_SECONDS = 600


def _build_network(sampler: WindowSampler, size: str, start_path: Path | None) -> WriterNetwork:
    if start_path is None:
        return WriterNetwork(size)
    if start_path.suffix != ".onnx":
        return load_network(start_path)
    network = load_from_onnx(start_path.read_bytes(), size)
    unfold_batch_norms(
        network, sampler.sample_groups(*sampler.draw_classes(_NORM_GROUP_COUNT), GROUP_SIZE).windows.cpu()
    )
    return network


def _build_optimizers(objective: Objective, rate: float) -> list[torch.optim.Optimizer]:
    trained = [weights for weights in objective.parameters() if weights.requires_grad]
    kernels = [weights for weights in trained if weights.ndim == 4 and min(weights.shape[:2]) >= 16]
    others = [weights for weights in trained if all(weights is not kernel for kernel in kernels)]
    return [Muon(kernels, rate), torch.optim.AdamW(others, rate, betas=(0.9, 0.98), weight_decay=0.02, fused=True)]


def train_network(sampler: WindowSampler, network: WriterNetwork, arguments: argparse.Namespace) -> None:
    """Train until `arguments.minutes` have passed in all runs together, saving to `arguments.checkpoint`."""
    device = sampler.writer_weights.device
    teacher = arguments.teacher and load_network(arguments.teacher).to(device, memory_format=torch.channels_last)
    network.trunk[: arguments.frozen_blocks].requires_grad_(False)
    objective = Objective(network, sampler, teacher).to(device, memory_format=torch.channels_last)
    if arguments.start_from and objective.margin_loss:
        objective.margin_loss.requires_grad_(False)
    optimizers = _build_optimizers(objective, arguments.rate)
    trials = HoldoutTrials(sampler, repeat_count=12 if device.type == "cuda" else 1)
    step, elapsed_seconds, total_seconds = 0, 0.0, 60 * arguments.minutes
    state_path = arguments.checkpoint.with_suffix(".state")
    if state_path.exists():
        state = torch.load(state_path, map_location=device)
        step, elapsed_seconds = state["step"], state["elapsed_seconds"]
        objective.load_state_dict(state["objective"])
        for optimizer, optimizer_state in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
    elif arguments.start_from and objective.margin_loss:
        objective.margin_loss.estimate_classes(network, sampler)
    torch.manual_seed(step + 1)
    compute_loss = torch.compile(objective, dynamic=False, disable=device.type != "cuda")
    sample_groups = torch.compile(sampler.sample_groups, dynamic=False, disable=device.type != "cuda")

    report_interval = min(total_seconds / _REPORT_COUNT, _MAX_REPORT_INTERVAL_SECONDS)
    next_report_seconds, last_time = elapsed_seconds + report_interval, None
    while elapsed_seconds < total_seconds:
        objective.train()
        for _ in range(_SYNCHRONIZE_EVERY_STEPS):
            step += 1
            decay = (1 - elapsed_seconds / total_seconds) / _DECAY_FRACTION + 0.003
            batch = sample_groups(*sampler.draw_classes(arguments.groups), GROUP_SIZE)
            loss = compute_loss(batch)
            objective.zero_grad()
            loss.backward()
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = arguments.rate * min(step / _WARMUP_STEPS, 1, decay)
                optimizer.step()
        loss_value, now = loss.item(), time.monotonic()
        elapsed_seconds += now - (last_time or now)  # the first steps, which compile, do not count
        last_time = now
        if elapsed_seconds >= min(next_report_seconds, total_seconds):
            next_report_seconds += report_interval
            weights = {name: t.half() if t.is_floating_point() else t for name, t in network.state_dict().items()}
            sample = (batch.windows[:256] * 255).round().byte()  # for the ranges of the 8-bit export
            torch.save({"size": arguments.size, "network": weights, "sample": sample}, arguments.checkpoint)
            state = {"step": step, "elapsed_seconds": elapsed_seconds, "objective": objective.state_dict()}
            state["optimizers"] = [optimizer.state_dict() for optimizer in optimizers]
            torch.save(state, state_path.with_suffix(".partial"))
            state_path.with_suffix(".partial").replace(state_path)
            progress = f"{elapsed_seconds:.0f} s, {step * len(batch.windows) / 1e6:.2f}M windows, loss {loss_value:.3f}"
            print(f"{arguments.size}: {progress}; {trials.format_report(network.eval())}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="training data, laid out as docs/training.md says")
    parser.add_argument("--work", type=Path, default=Path("build"), help="directory of the fonts and the strip cache")
    parser.add_argument("--checkpoint", type=Path, default=Path("build/writer.pt"))
    parser.add_argument("--size", choices=("small", "large"), default="small")
    parser.add_argument("--start-from", type=Path, help="model file or checkpoint of the same --size")
    parser.add_argument("--frozen-blocks", type=int, default=0, help="leading blocks to leave unchanged, for speed")
    parser.add_argument("--teacher", type=Path, help="checkpoint to distill, in place of training on the labels")
    parser.add_argument("--minutes", type=float, default=600, help="training time")
    parser.add_argument("--groups", type=int, default=32, help=f"groups of {GROUP_SIZE} windows in a batch")
    parser.add_argument("--rate", type=float, default=2e-3, help="peak learning rate")
    parser.add_argument("--without-formulas", action="store_true", help="leave out the non-commercial formula set")
    arguments = parser.parse_args()
    strip_directory, files = build_strips(arguments.data, arguments.work, not arguments.without_formulas)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    sampler = WindowSampler(strip_directory, files, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    train_network(sampler, _build_network(sampler, arguments.size, arguments.start_from), arguments)


if __name__ == "__main__":
    main()
