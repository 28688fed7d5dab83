"""Multiplies out +, -, :, *, /, %in% and ^ into terms: R's form of Wilkinson and Rogers's (1973) notation."""

from dataclasses import dataclass
from functools import cached_property

from outof.errors import OutofError
from outof.formula.limits import MAX_TERMS
from outof.formula.parsing.tree import Node, columns_of

Product = frozenset[str]  # a term, as the texts of its variables

# Products repeat, so more may be formed than are kept: in one operation, and in a whole formula.
_MAX_PRODUCTS_AT_ONCE = 15 * MAX_TERMS
_MAX_PRODUCTS = 100 * MAX_TERMS


@dataclass(frozen=True)
class TermList:
    """The columns of one matrix: main effects first, each term's variables in the formula's order."""

    intercept: bool
    terms: tuple[tuple[Node, ...], ...]

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return columns_of(*self.variables)

    def __str__(self) -> str:
        return " + ".join([*([] if self.intercept else ["0"]), *map(label, self.terms)]) or "1"


def label(term: tuple[Node, ...]) -> str:
    return ":".join(variable.text for variable in term)


def expand(node: Node) -> TermList:
    expansion = _Expansion()
    terms = sorted(expansion.terms(node, True), key=len)
    variables = expansion.variables
    order = {text: position for position, text in enumerate(variables)}
    ordered = (tuple(variables[text] for text in sorted(term, key=order.__getitem__)) for term in terms)
    return TermList(expansion.intercept, tuple(ordered))


class _Expansion:
    """Multiplies a formula out. The last mention of the intercept decides whether there is one."""

    def __init__(self) -> None:
        self.intercept = True
        self.variables: dict[str, Node] = {}
        self.products_formed = 0

    def terms(self, node: Node, adding: bool) -> list[Product]:
        node = node.bare()
        if node.kind == "constant":
            if node.value not in (0, 1):
                raise OutofError(
                    f"{node.text} cannot be a term. Put arithmetic inside I(), as in I(2 * x), "
                    "and a column's name between backticks."
                )
            self.intercept = bool(node.value) == adding
            return []
        if node.summands:
            return self.sum(node, adding)
        if node.calls("^"):
            return self.power(node, adding)
        if node.calls("*", "/", ":", "%in%"):
            return self.product(node.name, *(self.terms(side, adding) for side in node.args))
        if node.calls("~"):
            raise OutofError(f"A formula has one ~. Remove the one in {node.text}.")
        self.variables.setdefault(node.text, node)
        return [frozenset([node.text])]

    def sum(self, node: Node, adding: bool) -> list[Product]:
        total: dict[Product, None] = {}
        for sign, arg in node.summands:
            if sign == "+":
                total.update(dict.fromkeys(self.terms(arg, adding)))
            else:
                for term in self.terms(arg, not adding):
                    total.pop(term, None)
        return _within_limit(list(total))

    def product(self, operator: str, left: list[Product], right: list[Product]) -> list[Product]:
        if not (left and right):
            return [] if operator == ":" else left or right
        # a / b crosses b with all of a at once, and b %in% a likewise.
        firsts = [frozenset[str]().union(*left)] if operator == "/" else left
        seconds = [frozenset[str]().union(*right)] if operator == "%in%" else right
        self.products_formed += (count := len(firsts) * len(seconds))
        if count > _MAX_PRODUCTS_AT_ONCE or self.products_formed > _MAX_PRODUCTS:
            raise _too_many_terms()
        margins = {"*": left + right, "/": left}.get(operator, [])
        crossed = [first | second for first in firsts for second in seconds]
        return _within_limit(list(dict.fromkeys(margins + crossed)))

    def power(self, node: Node, adding: bool) -> list[Product]:
        exponent = node.args[1].bare().value
        if not (isinstance(exponent, float) and exponent >= 1 and exponent.is_integer()):
            raise OutofError(
                f"In {node.text}, ^ crosses terms and needs a whole number. For a power write I({node.text})."
            )
        terms = base = self.terms(node.args[0], adding)
        for _ in range(min(int(exponent), len(base)) - 1):
            terms = self.product(":", base, terms)
        return terms


def _within_limit(terms: list[Product]) -> list[Product]:
    if len(terms) > MAX_TERMS:
        raise _too_many_terms()
    return terms


def _too_many_terms() -> OutofError:
    return OutofError(
        f"The formula multiplies out to more terms than the limit of {MAX_TERMS:,}. "
        "Cross fewer variables with * and ^: (a + b + c)^2 stops at pairs."
    )
