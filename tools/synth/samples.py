"""Synthetic sample papers for the demo, the tests and the benchmarks. They need no data set and no fonts."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from tools.synth.forms import FormRenderer
from tools.synth.papers import LineSpec, PaperOptions, compose_paper, scan_paper
from tools.synth.synthetic_writer import SyntheticWriter

_FIRST_WRITER_SEED = 10_000  # The bundled models were trained on lower seeds.
_LINE_WIDTH_PX = 1750
_FOOTER = "SYNTHETIC SAMPLE: no person wrote this"
_ESSAY = """A river shapes the towns along its banks in more ways than one. At first it gives water and fish,
and people settle wherever it can be crossed. Later it becomes a road, since a loaded boat moves with far less
effort than a cart. Mills follow, then markets, and with the markets come tolls and the quarrels over who may
collect them. When the railway arrived many such towns turned their backs on the water and let the quays decay.
Only in our own time have they begun to value the river again, now as a place to walk and to rest. I think this
shows that a place keeps its worth even when the reason for it changes, and that we should judge with care
before we give up what earlier people built."""


def write_sample(
    output_path: Path, hands: Sequence[int], seed: int = 0, options: PaperOptions | None = None
) -> list[dict[str, Any]]:
    """Save a paper with one line for each item of `hands`, written by the synthetic writer with that number.

    Return the ground truth of each line, as `scan_paper` does.
    """
    rng = np.random.default_rng(seed)
    options = options or PaperOptions()
    writers = {hand: SyntheticWriter(_FIRST_WRITER_SEED + hand) for hand in set(hands)}
    words = cycle(_ESSAY.lower().split())
    line_specs = []
    for hand in hands:
        writer = writers[hand]
        letter_advance_px = writer.x_height * (0.75 * writer.width + writer.letter_gap)
        text = ""
        while len(text) < _LINE_WIDTH_PX / letter_advance_px:
            text += next(words) + " "
        line_specs.append(LineSpec(writer.write_line(rng, text), hand))
    pages = compose_paper(rng, line_specs, options)
    for page in pages:
        FormRenderer(rng, page).draw_text(_FOOTER, x=60, y=page.height - 6.5, font_size=4.5)
    return scan_paper(rng, pages, options, output_path)
