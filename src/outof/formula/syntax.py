"""Formula text to a tree, by R's grammar. The same grammar holds between terms and inside calls."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from outof.errors import OutofError

MAX_LENGTH = 20_000
MAX_DEPTH = 50

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_INFIX = {
    **{"~": 1, "|": 2, "||": 2, "&": 3, "&&": 3, "+": 6, "-": 6, "*": 7, "/": 7},
    **{"%in%": 8, "%%": 8, "%/%": 8, ":": 9, "^": 11},
    **dict.fromkeys(COMPARISONS, 5),
}
_PREFIX = {"~": 1, "!": 4, "+": 10, "-": 10}
_UNSPACED = ("^", ":", "/", "%%", "%/%")
_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
    |(?:(?:splines|stats|base)::)?(?P<name>{_NAME})|`(?P<quoted>[^`]+)`|(?P<string>"[^"]*"|'[^']*')
    |(?P<symbol>%in%|%%|%/%|\*\*|\|\||&&|[<>=!]=|[-+*/^:~|&!<>(),=])|\s+""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Node:
    """A piece of a formula. Operators and parentheses are calls; a run of + and - is one flat sum."""

    text: str  # as R would print it, which also identifies it
    kind: Literal["name", "constant", "call", "sum"] = field(compare=False)
    name: str = field(default="", compare=False)  # of the column, function or operator
    value: float | str | bool = field(default=0.0, compare=False)
    args: tuple["Node", ...] = field(default=(), compare=False)
    tags: tuple[str, ...] = field(default=(), compare=False)  # each argument's keyword, or sign in a sum
    columns: tuple[str, ...] = field(default=(), compare=False)  # the names in it, in order
    depth: int = field(default=0, compare=False)

    def calls(self, *names: str) -> bool:
        return self.kind == "call" and self.name in names

    def bare(self) -> "Node":
        """Without its outer parentheses."""
        return self.args[0].bare() if self.calls("(") else self


def column(name: str) -> Node:
    plain = re.fullmatch(_NAME, name) and name not in _CONSTANTS
    return Node(name if plain else f"`{name}`", "name", name, columns=(name,))


def constant(value: float) -> Node:
    return Node(f"{value:.15g}", "constant", value=value)


_CONSTANTS = {
    "TRUE": Node("TRUE", "constant", value=True),
    "FALSE": Node("FALSE", "constant", value=False),
    "Inf": Node("Inf", "constant", value=float("inf")),
}
PI = Node("pi", "constant", value=math.pi)  # unless the data have a column of that name


def _branch(
    text: str, kind: Literal["call", "sum"], name: str, args: tuple[Node, ...], tags: tuple[str, ...]
) -> Node:
    depth = 1 + max((arg.depth for arg in args), default=0)
    if depth > MAX_DEPTH:
        raise _too_deep()
    columns = tuple(dict.fromkeys(name for arg in args for name in arg.columns))
    return Node(text, kind, name, args=args, tags=tags, columns=columns, depth=depth)


def call(name: str, *args: Node, tags: tuple[str, ...] = ()) -> Node:
    tags = tags or ("",) * len(args)
    if name in _INFIX and len(args) == 2:
        text = (name if name in _UNSPACED else f" {name} ").join(arg.text for arg in args)
    elif name in _PREFIX:
        text = name + args[0].text
    else:
        inside = (f"{tag} = {arg.text}" if tag else arg.text for tag, arg in zip(tags, args, strict=True))
        text = f"{name.rstrip('(')}({', '.join(inside)})"
    return _branch(text, "call", name, args, tags)


def signed_sum(args: tuple[Node, ...], signs: tuple[str, ...]) -> Node:
    """The sum of the arguments, the first of whose signs is "+"."""
    if len(args) == 1:
        return args[0]
    rest = "".join(f" {sign} {arg.text}" for sign, arg in zip(signs[1:], args[1:], strict=True))
    return _branch(args[0].text + rest, "sum", "", args, signs)


def substitute(node: Node, name: str, replacement: Node) -> Node:
    """The tree with another in place of a name."""
    if name not in node.columns:
        return node
    if node.kind == "name":
        return replacement
    args = tuple(substitute(arg, name, replacement) for arg in node.args)
    return signed_sum(args, node.tags) if node.kind == "sum" else call(node.name, *args, tags=node.tags)


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise OutofError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "A dot stands for all other columns, as in y ~ ."
        )
    parser = _Parser(text)
    tree = parser.expression(0, 0)
    if parser.next.kind != "end":
        raise parser.unexpected()
    return tree


def _too_deep() -> OutofError:
    return OutofError(
        f"The formula is nested more than {MAX_DEPTH} deep. Compute the inner part as a column of the data."
    )


def _syntax_error(text: str, position: int, problem: str) -> OutofError:
    start = max(0, position - 50)
    excerpt = re.sub(r"\s", " ", text[start : position + 30])
    pointer = " " * (position - start) + "^"
    return OutofError(
        f"The formula has a syntax error at character {position + 1}: {problem}\n  {excerpt}\n  {pointer}"
    )


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def _tokens(text: str) -> Iterator[_Token]:
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            character = text[position]
            if character in "`'\"":
                raise _syntax_error(text, position, f"this {character} is never closed. Add its partner.")
            remedy = "Name a column alone, between backticks if it has odd characters."
            raise _syntax_error(text, position, f"{character!r} has no meaning here. {remedy}")
        if kind := match.lastgroup:
            yield _Token(kind, "^" if match[0] == "**" else match[kind], position)
        position = match.end()
    yield _Token("end", "", position)


class _Parser:
    """Precedence climbing."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.waiting = list(_tokens(text))[::-1]

    @property
    def next(self) -> _Token:
        return self.waiting[-1]

    def at(self, *symbols: str) -> bool:
        return self.next.kind == "symbol" and self.next.text in symbols

    def unexpected(self) -> OutofError:
        token = self.next
        if token.kind == "end":
            problem = "it ends too soon. Add a term, or remove the last operator."
        elif token.kind == "symbol":
            problem = f"{token.text!r} is out of place. Remove it, or add what it lacks."
        else:
            problem = (
                f"an operator is missing before {token.text!r}. "
                "Join terms with +, and put a name that has spaces between backticks."
            )
        return _syntax_error(self.text, token.position, problem)

    def expression(self, floor: int, depth: int) -> Node:
        """Read on while the operators bind tighter than `floor`."""
        if depth > 2 * MAX_DEPTH:
            raise _too_deep()
        left = self.operand(depth)
        while self.next.kind == "symbol" and (strength := _INFIX.get(self.next.text, 0)) > floor:
            if self.at("+", "-"):
                args, signs = [left], ["+"]
                while self.at("+", "-"):
                    signs.append(self.waiting.pop().text)
                    args.append(self.expression(strength, depth + 1))
                left = signed_sum(tuple(args), tuple(signs))
            else:
                operator = self.waiting.pop().text
                left = call(operator, left, self.expression(strength - (operator == "^"), depth + 1))
        return left

    def operand(self, depth: int) -> Node:
        if self.next.kind == "end" or (self.next.kind == "symbol" and not self.at("(", *_PREFIX)):
            raise self.unexpected()
        token = self.waiting.pop()
        match token.kind:
            case "number":
                return constant(float(token.text.rstrip("L")))
            case "string":
                quote = "'" if '"' in token.text[1:-1] else '"'
                return Node(quote + token.text[1:-1] + quote, "constant", value=token.text[1:-1])
            case "quoted":
                return column(token.text)
            case "name" if self.at("("):
                return self.arguments(token.text, depth)
            case "name":
                return _CONSTANTS.get(token.text) or column(token.text)
        if token.text in _PREFIX:
            return call(token.text, self.expression(_PREFIX[token.text], depth + 1))
        inside = self.expression(0, depth + 1)
        self.close(token)
        return call("(", inside)

    def arguments(self, function: str, depth: int) -> Node:
        opening = self.waiting.pop()
        args: list[Node] = []
        tags = []
        while self.at(",") if args else not self.at(")"):
            if args:
                self.waiting.pop()
            tag = ""
            if self.next.kind == "name" and self.waiting[-2][:2] == ("symbol", "="):
                tag = self.waiting.pop().text
                self.waiting.pop()
            tags.append(tag)
            args.append(_setting(function, tag, len(args), self.expression(0, depth + 1)))
        self.close(opening)
        return call(function, *args, tags=tuple(tags))

    def close(self, opening: _Token) -> None:
        if self.next.kind == "end":
            raise _syntax_error(self.text, opening.position, "this ( is never closed. Add a ).")
        if not self.at(")"):
            raise self.unexpected()
        self.waiting.pop()


def _setting(function: str, tag: str, position: int, node: Node) -> Node:
    """Names that are no columns where they stand: the T of `raw = T`, the contrast in `C(g, sum)`."""
    if tag not in ("", "x", "test", "yes", "no") and node.text in ("T", "F", "True", "False"):
        return Node(node.text, "constant", value=node.text.startswith("T"))
    if function == "C" and node.kind == "name" and (tag == "contr" or (position == 1 and not tag)):
        return Node(node.text, "constant", value=node.name)
    return node
