"""A recursive-descent parser for SyntaxGym prediction formulas, which are never run as code."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stimlab.errors import StimlabError
from stimlab.service.notices import truncate_text

type Term = tuple[str, str]  # region and condition
type SurprisalLookup = Callable[[str, str], Any]  # from a term to a scalar or an array
type BinaryOperator = Callable[[Any, Any], Any]
type _LinearForm = Counter[Term | None]  # each term's coefficient, and the constant at None

_TOKEN = re.compile(
    r"\((?P<region>[^;()\[\]%]+);\s*%(?P<condition>[^%]+)%\s*\)"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|\S"
)
_CLOSING_BRACKETS = {"(": ")", "[": "]"}
_MAX_FORMULA_LENGTH = 5000
_MAX_NESTING_DEPTH = 50
_MAX_FORMULAS = 100


class _PrecedenceLevel(NamedTuple):
    operators: dict[str, BinaryOperator]
    takes_booleans: bool
    returns_boolean: bool


def _is_close(left: Any, right: Any) -> Any:
    return np.isclose(left, right, rtol=0.00001, atol=0.001)


# From lowest to highest precedence. All operators are left-associative.
_PRECEDENCE_LEVELS = [
    _PrecedenceLevel(
        {"&": np.logical_and, "|": np.logical_or}, takes_booleans=True, returns_boolean=True
    ),
    _PrecedenceLevel(
        {"<": np.less, ">": np.greater, "=": _is_close}, takes_booleans=False, returns_boolean=True
    ),
    _PrecedenceLevel({"+": np.add, "-": np.subtract}, takes_booleans=False, returns_boolean=False),
]


def _apply_symbolically(operator: BinaryOperator, left: Any, right: Any) -> Any:
    if operator is np.logical_and:
        return left + right
    if operator is np.logical_or or operator is _is_close:
        return []
    form: _LinearForm = right if operator is np.less else left
    if operator is np.add:
        form.update(right)
        return form
    form.subtract(left if operator is np.less else right)
    if operator is np.subtract:
        return form
    constant = form.pop(None, 0)
    terms = sorted((term for term in form if form[term]), key=form.__getitem__, reverse=True)
    is_two_term = [form[term] for term in terms] == [1, -1]
    return [tuple(terms)] if is_two_term and constant <= 0 else []


def split_formulas(option_value: str) -> list[str]:
    """Split the `predict` option at commas and newlines, except inside a `%condition%`."""
    formulas = [text.strip() for text in re.findall(r"(?:%[^%\n]*%|[^,\n])+", option_value)]
    if len(formulas) > _MAX_FORMULAS:
        raise StimlabError(
            f"predict has {len(formulas):,} formulas, but the limit is {_MAX_FORMULAS}."
        )
    return list(filter(None, formulas))


class Formula:
    """A parsed formula. The constructor raises `StimlabError` if `text` is invalid.

    Each `_parse_*` method consumes tokens, appends postfix instructions, and returns whether the
    parsed expression is boolean rather than numeric.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.terms: list[Term] = []
        if len(text) > _MAX_FORMULA_LENGTH:
            raise self._build_error(f"it has more than {_MAX_FORMULA_LENGTH:,} characters")
        self._tokens = list(_TOKEN.finditer(text))[::-1]  # a stack, with the next token last
        self._instructions: list[float | Term | BinaryOperator] = []
        is_boolean = self._parse_expression(level=0, depth=0)
        if self._tokens:
            raise self._build_error(f'"{self._tokens[-1][0]}" is unexpected')
        if not is_boolean or not self.terms:
            raise self._build_error("it compares no surprisals")

    def evaluate(self, get_surprisal: SurprisalLookup) -> Any:
        """Return the formula's truth value, elementwise if `get_surprisal` returns arrays."""
        stack: list[Any] = []
        for instruction in self._instructions:
            if callable(instruction):
                right = stack.pop()
                left = stack.pop()
                stack.append(instruction(left, right))
            elif isinstance(instruction, tuple):
                stack.append(get_surprisal(*instruction))
            else:
                stack.append(instruction)
        return stack[0]

    def list_inequalities(self) -> list[tuple[Term, Term]]:
        """Return (greater, lesser) for each two-term inequality that the formula requires.

        `a > b`, `b < a`, `a - b > 0` and `a > b + 1` all give (a, b). Neither side of `|` is
        required.
        """
        stack: list[Any] = []  # a number is a _LinearForm, and a boolean is a list of inequalities
        for instruction in self._instructions:
            if callable(instruction):
                right = stack.pop()
                stack.append(_apply_symbolically(instruction, stack.pop(), right))
            elif isinstance(instruction, tuple):
                stack.append(Counter({instruction: 1}))
            else:
                stack.append(Counter({None: instruction}))
        return list(stack[0])

    def _parse_expression(self, level: int, depth: int) -> bool:
        if level == len(_PRECEDENCE_LEVELS):
            return self._parse_operand(depth)
        operators, takes_booleans, returns_boolean = _PRECEDENCE_LEVELS[level]
        is_boolean = self._parse_expression(level + 1, depth)
        while self._tokens and self._tokens[-1][0] in operators:
            symbol = self._tokens.pop()[0]
            is_right_boolean = self._parse_expression(level + 1, depth)
            if is_boolean != takes_booleans or is_right_boolean != takes_booleans:
                operand_type = "a comparison" if takes_booleans else "a number"
                raise self._build_error(f"{symbol} needs {operand_type} on each side")
            self._instructions.append(operators[symbol])
            is_boolean = returns_boolean
        return is_boolean

    def _parse_operand(self, depth: int) -> bool:
        if not self._tokens:
            raise self._build_error("it is incomplete")
        if depth > _MAX_NESTING_DEPTH:
            raise self._build_error(f"it is nested more than {_MAX_NESTING_DEPTH} levels deep")
        token = self._tokens.pop()
        if token["region"]:
            term = (token["region"].strip(), token["condition"].strip())
            self.terms.append(term)
            self._instructions.append(term)
        elif token["number"]:
            self._instructions.append(float(token["number"]))
        elif token[0] == "-":  # -x is compiled as 0 - x
            self._instructions.append(0)
            if self._parse_operand(depth + 1):
                raise self._build_error("- needs a number after it")
            self._instructions.append(np.subtract)
        elif token[0] in _CLOSING_BRACKETS:
            is_boolean = self._parse_expression(level=0, depth=depth + 1)
            if not self._tokens or self._tokens.pop()[0] != _CLOSING_BRACKETS[token[0]]:
                raise self._build_error(f"a {token[0]} is not closed")
            return is_boolean
        else:
            raise self._build_error(f'"{token[0]}" is unexpected')
        return False

    def _build_error(self, cause: str) -> StimlabError:
        return StimlabError(
            f'The formula "{truncate_text(self.text)}" cannot be read: {cause}. '
            "Write it as in (target;%odd%) > (target;%usual%)."
        )
