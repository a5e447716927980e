"""Estimate the formula reader's n-gram model from the training formulas. The export adds it to the decoder."""

import argparse
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from inkwatch.reading.formulas.prior import encode_tokens
from tools.data.formula_trees import read_trees
from tools.synth.formulas import flatten_tree
from tools.train.ngrams import build_ngram_tables
from tools.train.onnx_files import ExportSpec, load_state_dict
from tools.train.readers.export import load_reader_specs

_FILE_NAME = "formulas_ngrams.json"
_ORDER = 5


def build_formula_tables(formulas: Iterable[Sequence[str]], vocabulary: Sequence[str]) -> dict[str, Any]:
    """Count each distinct one of `formulas` once, because many writers copied the same prompts."""
    word_counts = dict.fromkeys((encode_tokens(tokens, vocabulary) for tokens in formulas), 1.0)
    return build_ngram_tables(word_counts, encode_tokens(vocabulary, vocabulary), _ORDER)


def load_formula_specs(checkpoint_path: Path) -> list[ExportSpec]:
    """Return `load_reader_specs` with the n-gram model, which `main` must have written beside the checkpoint."""
    *others, decoder = load_reader_specs(checkpoint_path)
    tables = json.loads(checkpoint_path.with_name(_FILE_NAME).read_text(encoding="utf-8"))
    return [*others, replace(decoder, metadata=decoder.metadata | {"ngrams": tables})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="training data, laid out as docs/training.md says")
    parser.add_argument("--work", type=Path, default=Path("build"), help="directory of the checkpoint")
    arguments = parser.parse_args()
    vocabulary = load_state_dict(arguments.work / "formulas.pt")["_extra_state"]["tokens"]
    tables = build_formula_tables((flatten_tree(tree).tokens for tree in read_trees(arguments.data)), vocabulary)
    (arguments.work / _FILE_NAME).write_text(json.dumps(tables), encoding="utf-8")


if __name__ == "__main__":
    main()
