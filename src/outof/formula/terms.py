"""A formula's tree to its response, fixed terms, offsets and random terms, by R's rules."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from outof.errors import OutofError
from outof.formula import algebra
from outof.formula.algebra import Product
from outof.formula.syntax import PI, Node, call, column, parse, signed_sum, substitute

MAX_TERMS = 2_000
SERIES = ("ar1", "rw1", "rw2")
STRUCTURES = ("us", "diag", "cs", *SERIES)
_OTHER_STRUCTURES = ("toep", "ou", "exp", "gau", "mat", "rr", "homdiag", "homcs", "hetar1", "propto")
_BARS = ("|", "||")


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


@dataclass(frozen=True)
class RandomSpec:
    """One `(effects | group)` as written."""

    structure: str
    group: tuple[Node, ...]  # empty for a single series
    effects: TermList  # only an intercept in a series
    time: Node | None = None

    @cached_property
    def label_columns(self) -> tuple[str, ...]:
        return columns_of(*self.group, *([self.time] if self.time else []))

    @property
    def name(self) -> str:
        nodes = self.group or ((self.time,) if self.time else ())
        return ":".join(node.name if node.kind == "name" else node.text for node in nodes)

    def __str__(self) -> str:
        if self.time and not self.group:
            return f"{self.structure}({self.time.text})"
        effects = f"{self.time.text} + 0" if self.time else self.effects
        return f"{'' if self.structure == 'us' else self.structure}({effects} | {label(self.group)})"


@dataclass(frozen=True)
class Formula:
    response: Node | None
    fixed: TermList
    offsets: tuple[Node, ...]  # what stands inside each offset()
    random: tuple[RandomSpec, ...]
    mentioned: tuple[str, ...]  # the names on the right side, those of removed terms too

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Those that the right side uses."""
        random = (name for spec in self.random for name in (*spec.effects.columns, *spec.label_columns))
        return tuple(dict.fromkeys((*self.fixed.columns, *columns_of(*self.offsets), *random)))

    @property
    def is_empty(self) -> bool:
        return not (self.fixed.intercept or self.fixed.terms or self.offsets or self.random)

    @property
    def right_side(self) -> str:
        offsets = (f"offset({offset.text})" for offset in self.offsets)
        return " + ".join([str(self.fixed), *map(str, self.random), *offsets])

    def __str__(self) -> str:
        return f"{self.response.text if self.response else ''} ~ {self.right_side}".lstrip()


def label(term: tuple[Node, ...]) -> str:
    return ":".join(variable.text for variable in term)


def columns_of(*nodes: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.columns))


def parse_formula(text: str, others: tuple[str, ...] | None = None) -> Formula:
    """Read a formula. Given the columns outside its response, a dot means them all, and pi is a
    number unless it is among them.
    """
    if not isinstance(text, str):
        raise OutofError(f'A formula is text, such as "cbind(y, n - y) ~ x", not {type(text).__name__}.')
    return _parse_formula(text, others)


@lru_cache(maxsize=512)
def _parse_formula(text: str, others: tuple[str, ...] | None) -> Formula:
    response, right = _sides(text)
    if others is not None and "pi" not in others:
        right = substitute(right, "pi", PI)
    if others:
        right = substitute(
            right, ".", call("(", signed_sum(tuple(map(column, others)), ("+",) * len(others)))
        )
    return _formula(response, right)


def update_formula(old: str, new: str) -> str:
    """R's `update`: a dot on either side of `new` stands for that side of `old`."""
    before = parse_formula(old)
    parse_formula(new)
    response, right = _sides(new)
    if response is None or response.text == ".":
        response = before.response
    elif before.response:
        inner = before.response
        response = substitute(response, ".", inner if inner.kind == "name" else call("(", inner))
    return str(_formula(response, substitute(right, ".", call("(", _sides(old)[1]))))


def _sides(text: str) -> tuple[Node | None, Node]:
    tree = parse(text) if text.strip() else None
    if tree is None or not tree.calls("~"):
        raise OutofError(
            f"The formula {text[:80]!r} has no ~. Write the response before it and the terms after it, "
            "as in cbind(y, n - y) ~ x; a dispersion or zero-inflation formula starts with it, as in ~ x."
        )
    return (tree.args[0].bare() if len(tree.args) == 2 else None), tree.args[-1]


def _formula(response: Node | None, right: Node) -> Formula:
    if right.calls(*_BARS):
        raise OutofError(f"In {right.text}, put the random term in parentheses, as in x + (1 | g).")
    whole = _term_list(right)
    fixed, offsets, random = [], [], []
    for term in whole.terms:
        special = next((node for node in term if _is_random(node) or node.calls("offset")), None)
        if special is None:
            fixed.append(term)
        elif len(term) > 1:
            raise OutofError(f"{special.text} cannot be part of an interaction. Add it alone, with +.")
        elif special.calls("offset"):
            offsets.append(_only_argument(special))
        else:
            random.extend(_random_specs(special))
    return Formula(
        response, TermList(whole.intercept, tuple(fixed)), tuple(offsets), _distinct(random), right.columns
    )


def _distinct(specs: list[RandomSpec]) -> tuple[RandomSpec, ...]:
    seen: dict[object, RandomSpec] = {}
    for spec in specs:
        seen.setdefault((spec.structure, frozenset(spec.group), spec.effects, spec.time), spec)
    return tuple(seen.values())


def _only_argument(node: Node) -> Node:
    if len(node.args) != 1:
        raise OutofError(f"In {node.text}, give {node.name}() exactly one argument.")
    return node.args[0].bare()


def _is_random(node: Node) -> bool:
    if node.calls(*_OTHER_STRUCTURES) and any(arg.calls(*_BARS) for arg in node.args):
        raise OutofError(
            f"{node.text}: that structure is not available. Choose from: {', '.join(STRUCTURES)}."
        )
    return node.calls(*_BARS, *STRUCTURES)


def _random_specs(node: Node) -> list[RandomSpec]:
    structure = {"|": "us", "||": "diag"}.get(node.name, node.name)
    bar = node if node.calls(*_BARS) else _only_argument(node)
    if not bar.calls(*_BARS) and structure not in SERIES:
        raise OutofError(f"{node.text} needs effects and a group, as in {structure}(1 + x | g).")
    if bar.calls("||") and structure != "diag":
        raise OutofError(f"{node.text} asks for two structures. Write a single |.")
    effects = _plain_terms(bar.args[0] if bar.calls(*_BARS) else bar, node)
    groups = _plain_terms(bar.args[1], node).terms if bar.calls(*_BARS) else ((),)
    if not groups:
        raise OutofError(f"({bar.text}) has no group. Name a column after the bar, as in (1 | g).")
    if structure in SERIES:
        if len(effects.variables) != 1:
            raise OutofError(f"{node.text} needs one time variable, as in {structure}(time + 0 | g).")
        return [RandomSpec(structure, group, TermList(True, ()), effects.variables[0]) for group in groups]
    if not (effects.intercept or effects.terms):
        raise OutofError(f"({bar.text}) has no effects. For a random intercept write (1 | g).")
    return [RandomSpec(structure, group, effects) for group in groups]


def _plain_terms(node: Node, within: Node) -> TermList:
    terms = _term_list(node)
    for variable in terms.variables:
        if _is_random(variable) or variable.calls("offset"):
            raise OutofError(f"{variable.text} cannot stand inside {within.text}. Add it alone, with +.")
    return terms


def _term_list(node: Node) -> TermList:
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
        self.budget = 100 * MAX_TERMS  # products that may yet be formed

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
        if node.kind == "sum":
            return self.sum(node.args, node.tags, adding)
        if node.calls("+", "-"):
            return self.sum(node.args, (node.name,), adding)
        if node.calls("^"):
            return self.power(node, adding)
        if node.calls("*", "/", ":", "%in%"):
            return self.product(node.name, *(self.terms(side, adding) for side in node.args))
        if node.calls("~"):
            raise OutofError(f"A formula has one ~. Remove the one in {node.text}.")
        self.variables.setdefault(node.text, node)
        return [frozenset([node.text])]

    def sum(self, args: tuple[Node, ...], signs: tuple[str, ...], adding: bool) -> list[Product]:
        total: dict[Product, None] = {}
        for arg, sign in zip(args, signs, strict=True):
            if sign == "+":
                total.update(dict.fromkeys(self.terms(arg, adding)))
            else:
                for term in self.terms(arg, not adding):
                    total.pop(term, None)
        return _within_limit(list(total))

    def product(self, operator: str, left: list[Product], right: list[Product]) -> list[Product]:
        if not (left and right):
            return [] if operator == ":" else left or right
        if operator == "%in%":
            operator, right = ":", [frozenset[str]().union(*right)]
        self.budget -= len(left) * len(right)
        if self.budget < 0 or len(left) * len(right) > 15 * MAX_TERMS:
            raise _too_many_terms()
        return _within_limit(algebra.combine(operator, left, right))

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
