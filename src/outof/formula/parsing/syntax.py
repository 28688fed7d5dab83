"""Formula text to a tree, by R's grammar. The same grammar holds between terms and inside calls."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from outof.errors import OutofError
from outof.formula.limits import MAX_DEPTH, MAX_LENGTH
from outof.formula.parsing.tree import (
    CONSTANTS,
    INFIX,
    NAME_PATTERN,
    PREFIX,
    Node,
    call,
    column,
    constant,
    signed_sum,
    too_deep,
)

_SHOWN_BEFORE, _SHOWN_AFTER = 50, 30  # characters round a syntax error, which fill a terminal's line
_DATA_ARGUMENTS = ("", "x", "test", "yes", "no")  # keywords under which T and F are columns
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
    |(?:(?:splines|stats|base)::)?(?P<name>{NAME_PATTERN})|`(?P<quoted>[^`]+)`|(?P<string>"[^"]*"|'[^']*')
    |(?P<symbol>%in%|%%|%/%|\*\*|\|\||&&|[<>=!]=|[-+*/^:~|&!<>(),=])|\s+""",
    re.VERBOSE,
)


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


def _syntax_error(text: str, position: int, problem: str) -> OutofError:
    start = max(0, position - _SHOWN_BEFORE)
    excerpt = re.sub(r"\s", " ", text[start : position + _SHOWN_AFTER])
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
    """Top-down operator precedence (Pratt 1973)."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.unread = list(_tokens(text))[::-1]

    @property
    def next(self) -> _Token:
        return self.unread[-1]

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

    def expression(self, weakest: int, depth: int) -> Node:
        """Read on while the operators bind tighter than `weakest`."""
        if depth > 2 * MAX_DEPTH:  # guards the stack; the finished nodes check the limit itself
            raise too_deep()
        left = self.operand(depth)
        while self.next.kind == "symbol" and (precedence := INFIX.get(self.next.text, 0)) > weakest:
            if self.at("+", "-"):
                args, signs = [left], ["+"]
                while self.at("+", "-"):
                    signs.append(self.unread.pop().text)
                    args.append(self.expression(precedence, depth + 1))
                left = signed_sum(tuple(args), tuple(signs))
            else:
                operator = self.unread.pop().text
                groups_rightwards = operator == "^"
                left = call(operator, left, self.expression(precedence - groups_rightwards, depth + 1))
        return left

    def operand(self, depth: int) -> Node:
        if self.next.kind == "end" or (self.next.kind == "symbol" and not self.at("(", *PREFIX)):
            raise self.unexpected()
        token = self.unread.pop()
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
                return CONSTANTS.get(token.text) or column(token.text)
        if token.text in PREFIX:
            return call(token.text, self.expression(PREFIX[token.text], depth + 1))
        inside = self.expression(0, depth + 1)
        self.close(token)
        return call("(", inside)

    def arguments(self, function: str, depth: int) -> Node:
        opening = self.unread.pop()
        args: list[Node] = []
        tags = []
        while self.at(",") if args else not self.at(")"):
            if args:
                self.unread.pop()
            tag = ""
            if self.next.kind == "name" and self.unread[-2][:2] == ("symbol", "="):
                tag = self.unread.pop().text
                self.unread.pop()
            tags.append(tag)
            args.append(_setting(function, tag, len(args), self.expression(0, depth + 1)))
        self.close(opening)
        return call(function, *args, tags=tuple(tags))

    def close(self, opening: _Token) -> None:
        if self.next.kind == "end":
            raise _syntax_error(self.text, opening.position, "this ( is never closed. Add a ).")
        if not self.at(")"):
            raise self.unexpected()
        self.unread.pop()


def _setting(function: str, tag: str, position: int, node: Node) -> Node:
    """Names that are no columns where they stand: the T of `raw = T`, the contrast in `C(g, sum)`."""
    if tag not in _DATA_ARGUMENTS and node.text in ("T", "F", "True", "False"):
        return Node(node.text, "constant", value=node.text.startswith("T"))
    if function == "C" and node.kind == "name" and (tag == "contr" or (position == 1 and not tag)):
        return Node(node.text, "constant", value=node.name)
    return node
