"""Polynomials over numbered variables, in normal form: equal ones have equal terms."""

import math
from dataclasses import dataclass

Monomial = tuple[int, ...]  # sorted variable numbers; empty for the constant term
Terms = dict[Monomial, int]  # coefficients, none of them zero; never changed once made


@dataclass(frozen=True, slots=True)
class Polynomial:
    """`Terms` as a hashable value."""

    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(terms: Terms) -> "Polynomial":
        return Polynomial(tuple(sorted(terms.items())))


def constant(number: int) -> Terms:
    return {(): number} if number else {}


def is_constant(terms: Terms) -> bool:
    return not any(terms)


def add(left: Terms, right: Terms, scale: int = 1) -> Terms:
    """Compute left + scale * right."""
    total = dict(left)
    for monomial, coefficient in right.items():
        if coefficient := total.pop(monomial, 0) + scale * coefficient:
            total[monomial] = coefficient
    return total


def multiply(left: Terms, right: Terms) -> Terms:
    product: Terms = {}
    for first, a in left.items():
        for second, b in right.items():
            monomial = tuple(sorted(first + second))
            if coefficient := product.pop(monomial, 0) + a * b:
                product[monomial] = coefficient
    return product


def divide_exactly(terms: Terms, monomial: Monomial, coefficient: int) -> Terms | None:
    """Divide by one term. Gives None unless that divides every term."""
    quotient: Terms = {}
    for variables, number in terms.items():
        rest = list(variables)
        for variable in monomial:
            if variable not in rest:
                return None
            rest.remove(variable)
        if number % coefficient:
            return None
        quotient[tuple(rest)] = number // coefficient
    return quotient


def substitute(terms: Terms, values: dict[int, Terms]) -> Terms:
    """Replace variables, also within what replaces them."""
    if not any(variable in values for monomial in terms for variable in monomial):
        return terms
    total: Terms = {}
    for monomial, coefficient in terms.items():
        term = {tuple(v for v in monomial if v not in values): coefficient}
        for variable in monomial:
            if variable in values:
                term = multiply(term, substitute(values[variable], values))
        total = add(total, term)
    return total


def primitive(terms: Terms) -> tuple[Polynomial, int, int]:
    """Write terms as scale * p + offset. Terms that differ only in those two get the same p."""
    varying = sorted(term for term in terms.items() if term[0])
    scale = math.gcd(*(coefficient for _, coefficient in varying))
    if varying and varying[0][1] < 0:
        scale = -scale
    reduced = tuple((monomial, coefficient // scale) for monomial, coefficient in varying)
    return Polynomial(reduced), scale, terms.get((), 0)
