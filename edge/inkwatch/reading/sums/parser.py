"""Parses one side of an exercise into a syntax tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from inkwatch.reading.sums.units import UNITS, UnsupportedExpressionError

ANSWER_BOX = "⟦⟧"  # the delimiters of a printed box, which may be empty or filled in
NUMBER_PATTERN = r"\d{1,24}(?:\.\d{1,24})?(?!\d)"

_VARIABLE_NAMES = "abcdnxyz"
_MAX_NESTING_DEPTH = 16
_CLOSING_BRACKETS = {"(": ")", "[": "]", ANSWER_BOX[0]: ANSWER_BOX[1]}
_TOKEN_PATTERN = re.compile(
    "|".join([NUMBER_PATTERN, *map(re.escape, sorted(UNITS, key=len, reverse=True)), r"\S"]), re.ASCII
)


@dataclass(frozen=True, eq=False)
class Node:
    """A node of a syntax tree. Nodes are compared and hashed by identity."""

    kind: str  # an operator, "(", or one of number, pi, variable, unit and blank
    children: tuple[Node, ...] = ()  # a blank has a child only if it is filled in
    text: str = ""

    def iter_nodes(self) -> Iterator[Node]:
        """Yield this node and its descendants in preorder."""
        yield self
        for child in self.children:
            yield from child.iter_nodes()

    def find_nodes(self, kind: str) -> list[Node]:
        return [node for node in self.iter_nodes() if node.kind == kind]


class _Parser:
    """A recursive descent parser.

    Precedence, from lowest to highest: + and -, × and ÷, negation, units, juxtaposition (1 1/2, 3x), /, ^.
    """

    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(_TOKEN_PATTERN.findall(text))]  # a stack; "" is the end of the input
        self._depth = 0

    @property
    def _next_token(self) -> str:
        return self._tokens[-1]

    def _accept_token(self, *tokens: str) -> str:
        """Consume and return the next token if it is one of `tokens`. Otherwise, return ""."""
        return self._tokens.pop() if self._next_token in tokens else ""

    def parse_input(self) -> Node:
        node = self._parse_sum()
        if self._next_token:
            raise UnsupportedExpressionError(f"unexpected token {self._next_token!r}")
        return node

    def _parse_sum(self) -> Node:
        self._depth += 1
        if self._depth > _MAX_NESTING_DEPTH:
            raise UnsupportedExpressionError(f"brackets are nested more than {_MAX_NESTING_DEPTH} levels deep")
        node = self._parse_product()
        while operator := self._accept_token("+", "-"):
            node = Node(operator, (node, self._parse_product()))
        self._depth -= 1
        return node

    def _parse_product(self) -> Node:
        node = self._parse_quantity()
        while operator := self._accept_token("×", "÷"):
            node = Node(operator, (node, self._parse_quantity()))
        return node

    def _parse_quantity(self) -> Node:
        """Parse a signed quantity, such as 5, -5 or 3元4角."""
        is_negative = self._accept_token("-")
        node = self._parse_units()
        while node.find_nodes("unit") and (self._next_token[:1].isdigit() or self._next_token in _CLOSING_BRACKETS):
            term = self._parse_units()
            if term.kind != "unit":
                raise UnsupportedExpressionError("a term of a compound quantity has no unit")
            node = Node("+", (node, term))
        return Node("-", (node,)) if is_negative else node

    def _parse_units(self) -> Node:
        node = self._parse_juxtaposition()
        while self._next_token in UNITS:
            node = Node("unit", (node,), self._tokens.pop())
        return node

    def _parse_juxtaposition(self) -> Node:
        node = self._parse_fraction()
        if node.kind == "number" and self._next_token[:1].isdigit():
            fraction = self._parse_fraction()
            if fraction.kind != "/":
                raise UnsupportedExpressionError(f"expected an operator or a fraction after {node.text!r}")
            return Node("+", (node, fraction))
        while self._next_token and self._next_token in _VARIABLE_NAMES + "π(" and not node.find_nodes("unit"):
            factor = self._parse_fraction()
            if "blank" in (node.kind, factor.kind) and factor.kind != "variable":
                raise UnsupportedExpressionError("expected an operator next to a blank")
            node = Node("×", (node, factor))
        return node

    def _parse_fraction(self) -> Node:
        node = self._parse_power()
        while self._accept_token("/"):
            node = Node("/", (node, self._parse_power()))
        return node

    def _parse_power(self) -> Node:
        is_root = self._accept_token("√")
        node = self._parse_atom()
        if self._accept_token("^"):
            is_negative = self._accept_token("-")
            exponent = self._parse_atom()
            node = Node("^", (node, Node("-", (exponent,)) if is_negative else exponent))
        return Node("√", (node,)) if is_root else node

    def _parse_atom(self) -> Node:
        if not self._next_token:
            raise UnsupportedExpressionError("expected a number at the end of the input")
        token = self._tokens.pop()
        if re.fullmatch(NUMBER_PATTERN, token, re.ASCII):
            return Node("number", text=token)
        if token in _VARIABLE_NAMES + "π":
            return Node("pi" if token == "π" else "variable", text=token)
        if token not in _CLOSING_BRACKETS:
            raise UnsupportedExpressionError(f"unexpected token {token!r}")
        if self._accept_token(_CLOSING_BRACKETS[token]):
            return Node("blank")
        content = self._parse_sum()
        if not self._accept_token(_CLOSING_BRACKETS[token]):
            raise UnsupportedExpressionError(f"bracket {token!r} is not closed")
        is_filled_blank = token == ANSWER_BOX[0] or content.kind == "number"
        return Node("blank" if is_filled_blank else "(", (content,))


def parse_expression(text: str) -> Node:
    """Parse `text`, which contains no relation. Raise `UnsupportedExpressionError` if it is malformed."""
    return _Parser(text).parse_input()
