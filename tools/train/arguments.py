"""Command-line options and process setup that the training commands share."""

import argparse
from pathlib import Path

import cv2
import torch


def _add_directory_options(parser: argparse.ArgumentParser, requires_data: bool = True) -> None:
    if requires_data:
        parser.add_argument("data", type=Path, help="training data directory, with the layout in docs/training.md")
    parser.add_argument("--work", type=Path, default=Path("build"), help="directory of fonts, caches and checkpoints")


def add_timed_training_options(
    parser: argparse.ArgumentParser, default_minutes: float, default_worker_count: int
) -> None:
    """Add the options of a training that runs for a set time, on batches from child processes."""
    _add_directory_options(parser)
    parser.add_argument("--minutes", type=float, default=default_minutes, help="training time")
    parser.add_argument("--workers", type=int, default=default_worker_count, help="processes that sample batches")


def build_training_parser(
    description: str | None, default_step_count: int, *, allow_without_formulas: bool = True, requires_data: bool = True
) -> argparse.ArgumentParser:
    """Return a parser with the common options, in which `--steps` defaults to `default_step_count`."""
    parser = argparse.ArgumentParser(description=description)
    _add_directory_options(parser, requires_data)
    parser.add_argument("--steps", type=int, default=default_step_count, help="number of optimizer steps")
    parser.add_argument("--threads", type=int, default=1, help="number of CPU threads")
    if requires_data and allow_without_formulas:
        parser.add_argument("--without-formulas", action="store_true", help="exclude the non-commercial formula set")
    return parser


def configure_threads(thread_count: int) -> None:
    """Limit torch and OpenCV to `thread_count` threads, and flush denormal floats, which are slow on CPUs."""
    torch.set_num_threads(thread_count)
    torch.set_flush_denormal(True)
    cv2.setNumThreads(thread_count)


def initialize_training(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse the command line, apply `--threads`, seed torch, and return the arguments."""
    arguments = parser.parse_args()
    configure_threads(arguments.threads)
    torch.manual_seed(0)
    return arguments
