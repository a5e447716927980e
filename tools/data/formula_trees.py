"""Handwritten formulas as syntax trees in which every LaTeX token has its own strokes.

The data set lists a formula's symbols in arbitrary order, so symbols with equal labels are matched by position.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tools.data.formulas import read_all_formula_records

SYMBOL_HEIGHT = 48  # The median symbol height, in the data set's coordinates.
SCRIPT_TOKENS = ("_", "^")

_DOT_LABELS = {"\\cdot": ".", "\\cdots": "\\ldots"}
_TOKEN_TO_LABEL = _DOT_LABELS | {"\\frac": "-", "root": "\\sqrt"}
_CLOSING_BRACKETS = {"{": "}", "[": "]"}
_BEAM_WIDTH = 24


@dataclass
class Node:
    """A symbol and its child rows, keyed by the token that opens each row. `strokes` are in symbol heights."""

    token: str
    rows: dict[str, list[Node]] = field(default_factory=dict)
    strokes: list[np.ndarray] = field(default_factory=list)


def parse_latex(latex: str) -> list[Node]:
    """Parse space-separated LaTeX tokens into a row of nodes without strokes."""
    stack = [token.replace("'", "\\prime") for token in reversed(latex.split()) if token != "\\limits"]

    def parse_row(closing_bracket: str | None) -> list[Node]:
        nodes: list[Node] = []
        while stack and stack[-1] != closing_bracket:
            token = stack.pop()
            if token in SCRIPT_TOKENS:
                nodes[-1].rows[token] = parse_group()
            elif token == "\\frac":
                nodes.append(Node(token, {token: parse_group(), "over": parse_group()}))
            elif token == "\\sqrt" and stack[-1] == "[":
                nodes.append(Node("root", {"root": parse_group(), "of": parse_group()}))
            elif token == "\\sqrt":
                nodes.append(Node(token, {token: parse_group()}))
            else:
                nodes.append(Node(token))
        return nodes

    def parse_group() -> list[Node]:
        nodes = parse_row(_CLOSING_BRACKETS[stack.pop()])
        stack.pop()
        return nodes

    return parse_row(None)


def _iterate_nodes(
    row: list[Node], parent: Node | None = None, relation: str = ""
) -> Iterator[tuple[Node, Node | None, str]]:
    """Yield each node, the earlier node that it is positioned relative to, and their spatial relation."""
    for node in row:
        yield node, parent, relation
        for opening_token, child_row in node.rows.items():
            yield from _iterate_nodes(child_row, node, opening_token)
        parent = node
        relation = "right"


def _compute_placement_cost(box: list[float], parent_box: list[float], relation: str) -> float:
    """Return a cost that increases the less `box` agrees with its `relation` to `parent_box`."""
    x0, y0, x1, y1 = box
    left, top, right, bottom = parent_box
    center_y = (y0 + y1) / 2
    parent_center_y = (top + bottom) / 2
    if relation == "right":
        return 0.5 * abs(x0 - right) + 2 * max(0, left + right - x0 - x1) + abs(center_y - parent_center_y)
    # The offset is positive when the box is on the side of the parent that the relation requires.
    offset = parent_center_y - center_y if relation in ("^", "\\frac") else center_y - parent_center_y
    horizontal_gap = max(0, x0 - right, left - x1)
    if relation in SCRIPT_TOKENS:
        return 0.5 * horizontal_gap + 0.2 * abs(x0 - left) + 3 * max(0, 0.2 - offset)
    if relation in ("\\frac", "over"):
        return 0.3 * abs(x0 - left) + horizontal_gap + 0.3 * abs(offset) + 5 * max(0, 0.2 - offset)
    indent = 0 if relation == "root" else 0.7
    return 0.5 * abs(x0 - left - indent) + 2 * max(0, top - center_y, center_y - bottom)


def _get_label(node: Node) -> str:
    return _TOKEN_TO_LABEL.get(node.token, node.token)


def attach_strokes(tree: list[Node], record: dict[str, Any]) -> bool:
    """Assign the symbols of `record` to the nodes of `tree` by beam search.

    Return False, and leave `tree` unchanged, if the record's symbols do not match the tree's tokens.
    """
    strokes = [np.array(stroke, np.float32) / SYMBOL_HEIGHT for stroke in record["strokes"]]
    symbols = [[strokes[index] for index in symbol["strokes"]] for symbol in record["symbols"]]
    labels = [_DOT_LABELS.get(symbol["label"], symbol["label"]) for symbol in record["symbols"]]
    placements = list(_iterate_nodes(tree))
    nodes = [node for node, _, _ in placements]
    if not all(symbols) or sorted(labels) != sorted(map(_get_label, nodes)):
        return False

    boxes = [np.r_[points.min(0), points.max(0)].tolist() for points in map(np.concatenate, symbols)]
    node_indices = {id(node): index for index, node in enumerate(nodes)}
    # A hypothesis is its total cost and the symbol index assigned to each node so far.
    hypotheses: list[tuple[float, tuple[int, ...]]] = [(0, ())]
    for node, parent, relation in placements:
        candidates = [index for index, label in enumerate(labels) if label == _get_label(node)]
        extensions = []
        for total_cost, assignment in hypotheses:
            for index in candidates:
                if index in assignment:
                    continue
                if parent is None:
                    cost = boxes[index][0] / 2  # The first node is usually the leftmost symbol.
                else:
                    cost = _compute_placement_cost(boxes[index], boxes[assignment[node_indices[id(parent)]]], relation)
                extensions.append((total_cost + cost, (*assignment, index)))
        hypotheses = sorted(extensions)[:_BEAM_WIDTH]

    _, best_assignment = hypotheses[0]
    for node, index in zip(nodes, best_assignment, strict=True):
        node.strokes = symbols[index]
    return True


def read_trees(data_directory: Path) -> list[list[Node]]:
    """Return the tree of every formula whose symbols match its LaTeX."""
    trees = []
    for record in read_all_formula_records(data_directory):
        tree = parse_latex(record["latex"])
        if attach_strokes(tree, record):
            trees.append(tree)
    return trees
