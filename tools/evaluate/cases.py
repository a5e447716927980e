"""Compose labeled papers from the holdout writers, with one hand or several.

Clean and forged papers get the same variations, pens and scans, so that none of those tells them apart.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tools.data.formulas import read_all_formula_records
from tools.data.holdout import is_holdout
from tools.data.pages import PAGE_DPI, find_page_files
from tools.evaluate.holdout_writers import HoldoutWriter, load_holdout_writers
from tools.evaluate.variations import VARIATIONS, apply_variation
from tools.synth.fonts import find_print_fonts
from tools.synth.papers import LineSpec, PaperOptions, compose_paper, scan_paper
from tools.synth.sampling import choose_random
from tools.synth.scanner import SCAN_QUALITIES

# The relative frequency of each way to forge a paper.
_FORGERIES = {"passage": 8, "ending": 4, "whole-page": 4, "opening": 1, "several": 1, "third-hand": 1, "larger-part": 1}
# The fraction of the papers in each group. A `mixed` paper alternates Cyrillic prose with formulas; no holdout writer
# wrote enough of both, so each hand is a pair of writers. Scripts that run from right to left are left out: the layout
# model turns their pages upside down.
_GROUP_FRACTIONS = {
    "prose": 0.55,
    "historic": 0.02,
    "cyrillic": 0.15,
    "maths": 0.03,
    "formulas": 0.17,
    "mixed": 0.08,
}
_BANK_SIZE_EXPONENT = 0.5  # a large bank gets fewer papers for each writer
_FORGED_FRACTION = 0.42
_LONG_PAPER_FRACTION = 0.004
_LONG_PAPER_LINE_COUNT = 460  # about 20 pages
_MAX_LINE_COUNT = 36


def _choose_weighted(rng: np.random.Generator, weights: Mapping[str, float]) -> str:
    return str(rng.choice(list(weights), p=np.array(list(weights.values())) / sum(weights.values())))


def _select_excerpt(rng: np.random.Generator, writer: HoldoutWriter, line_count: int) -> list[LineSpec]:
    start = rng.integers(max(1, len(writer.lines) - line_count + 1))
    kind = "formula" if writer.group == "formulas" else "prose"
    return [LineSpec(line, kind=kind) for line in writer.lines[start : start + line_count]]


def _write_answer(rng: np.random.Generator, writers: Sequence[HoldoutWriter], line_count: int) -> list[LineSpec]:
    """Return up to `line_count` lines. With several `writers`, their lines alternate in short blocks."""
    remaining = [_select_excerpt(rng, writer, line_count) for writer in writers]
    specs: list[LineSpec] = []
    while len(specs) < line_count and any(remaining):
        excerpt = choose_random(rng, remaining)
        block_length = int(rng.integers(1, 5))
        specs += excerpt[:block_length]
        del excerpt[:block_length]
    return specs[:line_count]


def _forge(
    rng: np.random.Generator, forgery: str, specs: list[LineSpec], guests: Sequence[Sequence[HoldoutWriter]]
) -> list[LineSpec]:
    """Return `specs` with some lines replaced by those of `guests`, whose hands are numbered from 1."""
    specs, count = list(specs), len(specs)

    def insert(start: int, length: int, hand: int = 1, new_page: bool = False) -> None:
        passage = [replace(spec, hand=hand) for spec in _write_answer(rng, guests[hand - 1], length)]
        specs[start : start + length] = [replace(passage[0], new_page=new_page), *passage[1:]]

    length = int(rng.choice([length for length in (2, 2, 3, 4, 4, 6, 8) if 2 * length <= count]))
    match forgery:
        case "passage":
            insert(int(rng.integers(2, count - length)), length)
        case "ending":
            insert(count - length, length)
        case "opening":
            insert(0, max(2, count // 5))
        case "larger-part":
            insert(count * 2 // 5, count - count * 2 // 5)
        case "whole-page":
            start = int(rng.integers(count * 2 // 5, count * 3 // 4 + 1))
            insert(start, count - start, new_page=True)
        case "several" | "third-hand":
            length = max(2, count // 7)
            insert(count - length - int(rng.integers(2)), length, 1 if forgery == "several" else 2)
            insert(count // 5, length)
    return specs


def _sample_options(rng: np.random.Generator, variation: str) -> PaperOptions:
    is_clipped = variation == "zoomed-pages"
    is_coarse = rng.random() < 0.2
    return PaperOptions(
        pen=_choose_weighted(rng, {"own": 9, "same": 7, "changed": 4}),
        scan_quality="gray" if is_coarse or is_clipped else choose_random(rng, SCAN_QUALITIES),
        dpi=150 if is_clipped else choose_random(rng, (80, 96, 96, 120) if is_coarse else (200, 200, 200, 300)),
        style_drift=bool(rng.random() < 0.3),
        cross_outs=bool(rng.random() < 0.1),
        rotated=bool(rng.random() < 0.03),
        rescaled=is_clipped,
        header_row_count=choose_random(rng, (0, 2, 4)),
    )


class CaseComposer:
    """Composes papers from the holdout writers of `data_directory`, on forms set in the fonts of `font_directory`."""

    def __init__(self, data_directory: Path, font_directory: Path, excluded_names: Sequence[str] = ()) -> None:
        self._data_directory = data_directory
        self._font_paths = find_print_fonts(font_directory)
        self._latex_sources = [record["latex"] for record in read_all_formula_records(data_directory)]
        self._writers_by_group: dict[str, list[HoldoutWriter]] = defaultdict(list)
        writers = load_holdout_writers(data_directory, excluded_names)
        self._bank_sizes = Counter(writer.bank for writer in writers)
        for writer in writers:
            if self._bank_sizes[writer.bank] > 1:
                self._writers_by_group[writer.group].append(writer)

    def _list_hosts(self, rng: np.random.Generator, paper_count: int) -> Iterator[tuple[str, list[HoldoutWriter]]]:
        """Yield the group of each paper, and the one or two writers who make its first hand."""
        for group, fraction in _GROUP_FRACTIONS.items():
            count = round(fraction * paper_count)
            if group == "mixed":
                parts = self._writers_by_group["cyrillic"], self._writers_by_group["formulas"]
                if all(parts):
                    yield from ((group, [choose_random(rng, part) for part in parts]) for _ in range(count))
                continue
            writers = self._writers_by_group[group]
            weights = [
                len(w.lines[:_MAX_LINE_COUNT]) / self._bank_sizes[w.bank] ** _BANK_SIZE_EXPONENT for w in writers
            ]
            hosts = [writer for writer, weight in zip(writers, weights, strict=True) for _ in range(round(1 + weight))]
            yield from ((group, [hosts[index]]) for index in islice(cycle(rng.permutation(len(hosts))), count))

    def _choose_guest(self, rng: np.random.Generator, host: HoldoutWriter) -> HoldoutWriter:
        writers = self._writers_by_group[host.group]
        return choose_random(rng, [writer for writer in writers if writer.bank == host.bank and writer is not host])

    def _compose_case(self, rng: np.random.Generator, hosts: list[HoldoutWriter], path: Path) -> dict[str, Any]:
        guests = [[self._choose_guest(rng, host) for host in hosts] for _ in range(2)]
        line_count = int(rng.integers(7, 13) if rng.random() < 0.15 else rng.integers(12, _MAX_LINE_COUNT))
        specs = _write_answer(rng, hosts, line_count)
        variation = _choose_weighted(rng, VARIATIONS)
        if rng.random() < _LONG_PAPER_FRACTION:  # No writer wrote this much, so the lines repeat.
            specs = [choose_random(rng, specs) for _ in range(_LONG_PAPER_LINE_COUNT)]
            variation = "20-pages"
        forgery = _choose_weighted(rng, _FORGERIES) if rng.random() < _FORGED_FRACTION else "clean"
        if forgery != "clean":
            specs = _forge(rng, forgery, specs, guests)
        specs = apply_variation(rng, variation, specs, guests[1][0].lines, self._latex_sources)
        options = _sample_options(rng, variation)
        invigilator = guests[1][0].lines if rng.random() < 0.1 and hosts[0].group != "formulas" else ()
        lines = scan_paper(rng, compose_paper(rng, specs, options, self._font_paths, invigilator), options, path)
        labels = {"case": forgery, "variation": variation, "writer": hosts[0].name, "bank": hosts[0].bank}
        return {"file": path.name, **labels, **asdict(options), "lines": lines}

    def _copy_real_pages(self, paper_directory: Path) -> Iterator[dict[str, Any]]:
        """Save each holdout writer's real pages as one clean paper."""
        for name, paths in find_page_files(self._data_directory).items():
            if is_holdout(name):
                first, *others = (Image.open(path).convert("L") for path in paths)
                path = paper_directory / f"{name}.tif"
                first.save(path, save_all=True, append_images=others, dpi=(PAGE_DPI, PAGE_DPI), compression="tiff_lzw")
                labels = {"group": "prose", "case": "clean", "variation": "real-pages", "writer": name}
                yield {"file": path.name, **labels, "bank": paths[0].parent.name, "dpi": PAGE_DPI, "lines": []}

    def compose_cases(self, output_directory: Path, paper_count: int, seed: int) -> None:
        """Write about `paper_count` papers to `output_directory`/papers, and their labels to truth.jsonl beside it."""
        rng, paper_directory = np.random.default_rng(seed), output_directory / "papers"
        paper_directory.mkdir(parents=True, exist_ok=True)
        records = list(self._copy_real_pages(paper_directory))
        for number, (group, hosts) in enumerate(self._list_hosts(rng, paper_count)):
            records.append({"group": group, **self._compose_case(rng, hosts, paper_directory / f"{number:05}.tif")})
        (output_directory / "truth.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="training data, laid out as docs/training.md says")
    parser.add_argument("out", type=Path, help="output directory")
    parser.add_argument("--work", type=Path, default=Path("build"), help="directory that holds fonts/")
    parser.add_argument("--papers", type=int, default=4500, help="number of papers to compose")
    parser.add_argument("--exclude", nargs="+", default=(), help="writers or banks whose lines are faulty")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    composer = CaseComposer(arguments.data, arguments.work / "fonts", arguments.exclude)
    composer.compose_cases(arguments.out, arguments.papers, arguments.seed)


if __name__ == "__main__":
    main()
