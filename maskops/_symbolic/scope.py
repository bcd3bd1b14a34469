"""The variables of one trace, and the arithmetic and conditions that it has recorded."""

import math
from dataclasses import dataclass
from typing import Any

from maskops._symbolic import polynomials
from maskops._symbolic.facts import Facts
from maskops._symbolic.polynomials import Polynomial, Terms


@dataclass(frozen=True, slots=True)
class Define:
    """Arithmetic that no polynomial expresses."""

    variable: int
    operator: str  # "//", "%", "<<", "min", "max", "bit_length" or "named"
    left: Polynomial
    right: Polynomial


@dataclass(frozen=True, slots=True)
class Require:
    """A condition, without which the instructions that follow are not right."""

    left: Polynomial
    relation: str  # ">=", "<=", "==" or "!="
    right: Any  # a constant


class Scope:
    def __init__(self) -> None:
        self.facts = Facts()
        self.instructions: list[Any] = []
        self._variables = 0
        self._defined: dict[tuple[str, Polynomial, Polynomial], int] = {}
        self._nonzero: set[Require] = set()

    def new_variable(self) -> int:
        self._variables += 1
        return self._variables - 1

    def define(self, operator: str, left: Terms, right: Terms) -> Terms:
        """Give a variable for this arithmetic on resolved terms: the same one, if asked again."""
        key = operator, Polynomial.of(left), Polynomial.of(right)
        if key not in self._defined:
            self._defined[key] = variable = self.new_variable()
            self.facts.learn_definition(variable, operator, left, right)
            self.instructions.append(Define(variable, *key))
        return {(self._defined[key],): 1}

    def require_at_least_zero(self, terms: Terms) -> None:
        terms = self.facts.resolve(terms)
        if self.facts.bounds(terms)[0] < 0:
            part, scale, offset = polynomials.primitive(terms)
            relation, bound = (">=", -(offset // scale)) if scale > 0 else ("<=", offset // -scale)
            self.instructions.append(Require(part, relation, bound))
            self.facts.learn_bounds(terms, 0, math.inf)

    def require_zero(self, terms: Terms) -> None:
        terms = self.facts.resolve(terms)
        if self.facts.bounds(terms) != (0, 0):
            part, scale, offset = polynomials.primitive(terms)
            self.instructions.append(Require(part, "==", -offset // scale))
            self.facts.learn_bounds(terms, 0, 0)

    def require_nonzero(self, terms: Terms) -> None:
        terms = self.facts.resolve(terms)
        low, high = self.facts.bounds(terms)
        part, scale, offset = polynomials.primitive(terms)
        if low > 0 or high < 0 or offset % scale:
            return
        if (condition := Require(part, "!=", -offset // scale)) not in self._nonzero:
            self._nonzero.add(condition)
            self.instructions.append(condition)
        self.facts.learn_bounds(terms, low or 1, high or -1)
