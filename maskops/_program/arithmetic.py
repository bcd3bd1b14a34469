"""Write a program's integers as Python, each once, and where it is first needed."""

from collections.abc import Callable, Iterable

from maskops._program.source import Source
from maskops._symbolic.polynomials import Monomial, Polynomial, add, constant
from maskops._symbolic.scope import Define, Require

_OPERATORS = {
    "//": "{0} // {1}",
    "%": "{0} % {1}",
    "<<": "{0} << {1}",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "bit_length": "{0}.bit_length()",
    "named": "{0}",
}
# Quicker, by a power of two, and above all on addresses.
_BY_POWER = {"//": "{0} >> {1}", "%": "{0} & {2}"}
_NEGATIONS = {">=": "<", "<=": ">", "==": "!=", "!=": "=="}


class Arithmetic:
    """The integers of one function. A definition comes behind the conditions that make it safe."""

    def __init__(
        self, source: Source, defines: Iterable[Define], name: Callable[[int], str]
    ) -> None:
        """`name` gives the text for a variable that no definition has."""
        self._source, self._name = source, name
        self._defines = {define.variable: define for define in defines}
        self._written: dict[Polynomial | Monomial, str] = {}

    def value(self, polynomial: Polynomial) -> str:
        """Give a polynomial's name or number."""
        if polynomial not in self._written:
            text = self._sum(polynomial)
            self._written[polynomial] = text if text.isalnum() else self._source.let(text)
        return self._written[polynomial]

    def negation(self, condition: Require) -> str:
        """Give the test for a failed condition, with no subtraction in it."""
        left, relation, right = condition.left, _NEGATIONS[condition.relation], condition.right
        negative = {monomial: -factor for monomial, factor in left.terms if factor < 0}
        if not negative:
            return f"{self.value(left)} {relation} {self._source.constant(right)}"
        sides = add(dict(left.terms), negative), add(negative, constant(right))
        return f" {relation} ".join(self._sum(Polynomial.of(side)) for side in sides)

    def _sum(self, polynomial: Polynomial) -> str:
        terms = []
        for monomial, factor in sorted(polynomial.terms, key=lambda term: term[1] < 0):
            factors = [self._source.constant(factor)] * (factor != 1 or not monomial)
            terms.append("*".join([*factors, self._product(monomial)] if monomial else factors))
        return " + ".join(terms).replace("+ -1*", "- ").replace("+ -", "- ") or "0"

    def _product(self, monomial: Monomial) -> str:
        if monomial not in self._written:
            if len(monomial) > 1:
                text = self._source.let("*".join(self._product((v,)) for v in monomial))
            elif define := self._defines.get(monomial[0]):
                text = self._source.let(self._definition(define))
            else:
                text = self._name(monomial[0])
            self._written[monomial] = text
        return self._written[monomial]

    def _definition(self, define: Define) -> str:
        left, right = self.value(define.left), self.value(define.right)
        if define.operator in _BY_POWER and right.isdigit() and int(right).bit_count() == 1:
            return _BY_POWER[define.operator].format(
                left, int(right).bit_length() - 1, int(right) - 1
            )
        return _OPERATORS[define.operator].format(left, right)
