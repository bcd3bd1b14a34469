"""What a trace's conditions have established, so that it need not ask what follows from them."""

import math
from typing import Any

from maskops._symbolic import polynomials
from maskops._symbolic.polynomials import Polynomial, Terms

Interval = tuple[Any, Any]  # both ends included; each an int or an infinity
_UNBOUNDED: Interval = (-math.inf, math.inf)


class Facts:
    """Bounds on a trace's polynomials. One may be loose, which costs only a needless condition."""

    def __init__(self) -> None:
        self._definitions: dict[int, tuple[str, Terms, Terms]] = {}
        self._equals: dict[int, Terms] = {}
        self._intervals: dict[Polynomial, Interval] = {}  # of primitive polynomials
        self._multiples: dict[int, int] = {}
        self._derived: dict[Polynomial, Interval] = {}  # a memo, until more is learnt

    def resolve(self, terms: Terms) -> Terms:
        """Replace the variables that are known to equal terms in earlier ones."""
        return polynomials.substitute(terms, self._equals)

    def bounds(self, terms: Terms) -> Interval:
        """Find an interval that holds the value of resolved terms."""
        part, scale, offset = polynomials.primitive(terms)
        if not scale:
            return offset, offset
        if part not in self._derived:
            self._derived[part] = _meet(self._intervals.get(part, _UNBOUNDED), self._derive(part))
        low, high = _product(self._derived[part], (scale, scale))
        return low + offset, high + offset

    def remainder(self, terms: Terms, modulus: int) -> Terms:
        """Reduce terms to fewer that leave the same remainder."""
        return {
            monomial: coefficient % modulus
            for monomial, coefficient in terms.items()
            if coefficient * math.prod(self._multiples.get(v, 1) for v in monomial) % modulus
        }

    def learn_definition(self, variable: int, operator: str, left: Terms, right: Terms) -> None:
        self._definitions[variable] = operator, left, right

    def learn_multiple(self, variable: int, factor: int) -> None:
        self._multiples[variable] = math.lcm(self._multiples.get(variable, 1), factor)

    def learn_bounds(self, terms: Terms, low: Any, high: Any) -> None:
        part, scale, offset = polynomials.primitive(self.resolve(terms))
        if not scale:
            return
        if scale < 0:
            scale, offset, low, high = -scale, -offset, -high, -low
        low = low if low == -math.inf else -((offset - low) // scale)
        high = high if high == math.inf else (high - offset) // scale
        low, high = _meet(self.bounds(dict(part.terms)), (low, high))
        self._intervals[part] = low, high
        self._derived.clear()
        (monomial, _), *others = part.terms
        if not others and len(monomial) == 1:
            self._learn_of_operands(monomial[0], low, high)
        elif not others and all(self.bounds({(v,): 1})[0] >= 1 for v in monomial):
            for variable in monomial:
                self.learn_bounds({(variable,): 1}, 1, high)
        if low == high:
            self._eliminate(polynomials.add(dict(part.terms), polynomials.constant(-low)))

    def _learn_of_operands(self, variable: int, low: Any, high: Any) -> None:
        operator, left, right = self._definitions.get(variable, ("", {}, {}))
        divisor = right.get((), 0) if polynomials.is_constant(right) else 0
        if operator == "//" and divisor > 0:
            self.learn_bounds(left, low * divisor, (high + 1) * divisor - 1)
        elif operator == "%" and divisor > 0 and high == 0 and len(left) == 1:
            ((monomial, coefficient),) = left.items()
            if len(monomial) == 1:
                self.learn_multiple(monomial[0], divisor // math.gcd(divisor, coefficient))

    def _eliminate(self, zero: Terms) -> None:
        """Solve for the latest variable, if it stands alone. So no substitution is circular."""
        variable = max(v for monomial in zero for v in monomial)
        sign = zero.get((variable,))
        if sign in (1, -1) and sum(variable in monomial for monomial in zero) == 1:
            known = self.bounds({(variable,): 1})
            self._equals[variable] = polynomials.add({(variable,): 1}, zero, -sign)
            self._derived.clear()
            self.learn_bounds(self._equals[variable], *known)

    def _derive(self, part: Polynomial) -> Interval:
        (first, _), *others = part.terms
        if not others and len(first) == 1:
            return self._of_definition(first[0])
        for variable in first:
            if rest := polynomials.divide_exactly(dict(part.terms), (variable,), 1):
                return _product(self.bounds({(variable,): 1}), self.bounds(rest))
        each = [self.bounds({monomial: coefficient}) for monomial, coefficient in part.terms]
        return sum(low for low, _ in each), sum(high for _, high in each)

    def _of_definition(self, variable: int) -> Interval:
        if variable not in self._definitions:
            return _UNBOUNDED
        operator, *operands = self._definitions[variable]
        (low, high), (least, most) = (self.bounds(self.resolve(terms)) for terms in operands)
        if operator == "named":
            return low, high
        if operator == "min":
            return min(low, least), min(high, most)
        if operator == "max":
            return max(low, least), max(high, most)
        if operator == "%" and least > 0:
            return 0, most - 1
        if operator == "//" and least > 0 and low >= 0:
            return (
                0 if most == math.inf else low // most,
                high if high == math.inf else high // least,
            )
        if operator == "<<" and low > 0:
            return low, math.inf
        return (0, math.inf) if operator == "bit_length" else _UNBOUNDED


def _meet(first: Interval, second: Interval) -> Interval:
    return max(first[0], second[0]), min(first[1], second[1])


def _product(first: Interval, second: Interval) -> Interval:
    corners = [a and b and a * b for a in first for b in second]  # 0 * inf would be NaN
    return min(corners), max(corners)
