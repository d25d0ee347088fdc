"""JMESPath, compiled once, and bounded when it comes from a caller.

This is the one module that uses jmespath's private names.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias

from jmespath import exceptions, functions, parser, visitor

from crank.protocols.jsontext import MAX_DEPTH, Json, encode

MAX_CALLER_LENGTH = 2000
# A caller's expression may spend this much on a value, plus so much for each byte of it. A step
# of evaluation costs one, and so does each element, or eight characters, that it builds.
BASE_WORK = 2000
WORK_PER_BYTE = 2

_Node: TypeAlias = Any
_BUILDERS = frozenset({"multi_select_list", "multi_select_dict", "function_expression", "flatten"})


class BadExpression(ValueError):
    """The text is not a usable expression."""


class TooCostly(ValueError):
    """A caller's expression passed its bound on work or output."""

    def __init__(self) -> None:
        super().__init__("it does too much work or builds too large a value")


class _Interpreter(visitor.TreeInterpreter):
    def visit_comparator(self, node: _Node, value: Json) -> Json:
        try:
            return super().visit_comparator(node, value)
        except TypeError:  # a string against a number, which the specification makes null
            return None


class _MeteredInterpreter(_Interpreter):
    def __init__(self) -> None:
        super().__init__()
        self._allowance = 0
        self._unweighed: list[Json] = []

    def evaluate(self, tree: _Node, value: Json) -> Json:
        self._allowance, self._unweighed = BASE_WORK, [value]
        try:
            return self.visit(tree, value)
        finally:
            self._unweighed = []

    def visit(self, node: _Node, *args: Any, **kwargs: Any) -> Json:
        self._spend(1)
        result = super().visit(node, *args, **kwargs)
        if node["type"] in _BUILDERS:
            self._weigh(result, MAX_DEPTH)
        return result

    def visit_function_expression(self, node: _Node, value: Json) -> Json:
        arguments = [self.visit(child, value) for child in node["children"]]
        for each in arguments:
            if isinstance(each, str | list | dict):
                self._spend(len(each) // 8)
        match node["value"], arguments:
            # The one function whose result can be the product of its arguments' sizes.
            case "join", [str(glue), list(parts)]:
                self._spend(len(glue) * len(parts) // 8)
        return self._functions.call_function(node["value"], arguments)  # type: ignore[attr-defined]

    def _spend(self, work: int) -> None:
        self._allowance -= work
        if self._allowance < 0 and self._unweighed:
            self._allowance += WORK_PER_BYTE * len(encode(self._unweighed.pop()))
        if self._allowance < 0:
            raise TooCostly

    def _weigh(self, value: Json, depth: int) -> None:
        """Charge for a value as it would be written out, shared parts counted each time."""
        if isinstance(value, str):
            self._spend(len(value) // 8)
        elif isinstance(value, list | dict):
            if depth == 0:
                raise TooCostly
            self._spend(len(value))
            if isinstance(value, dict):
                self._spend(sum(map(len, value)) // 8)
            for child in value.values() if isinstance(value, dict) else value:
                self._weigh(child, depth - 1)
        elif isinstance(value, int):
            self._spend(value.bit_length() // 64)


class Expression:
    """A compiled expression. Raises `BadExpression` for text that cannot work."""

    def __init__(self, text: str, *, from_caller: bool = False) -> None:
        if from_caller and len(text) > MAX_CALLER_LENGTH:
            raise BadExpression(f"it is longer than {MAX_CALLER_LENGTH} characters")
        self.text = text
        self._tree = _parse(text)
        self._evaluate = _MeteredInterpreter().evaluate if from_caller else _Interpreter().visit

    def search(self, value: Json) -> Json:
        """Evaluate on a value. Raises `TooCostly` if a caller's passes its bound.

        A function that meets the wrong type gives null, as streams mix messages of many shapes.
        """
        try:
            return self._evaluate(self._tree, value)
        except TooCostly:
            raise
        except (ValueError, TypeError, ArithmeticError):
            return None

    def holds(self, value: Json) -> bool:
        """Say whether the result is true as JMESPath sees it, where zero is true."""
        result = self.search(value)
        return bool(result) or (result == 0 and result is not False)


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Node:
    try:
        tree: _Node = parser.Parser().parse(text).parsed
    except exceptions.EmptyExpressionError:
        raise BadExpression("it is empty") from None
    except ValueError as error:
        reason = str(error).splitlines()[0].removesuffix(", for expression:").rstrip(":")
        raise BadExpression(
            f"{reason} (write a number as `100` in backticks, and text as 'text')"
        ) from None
    except RecursionError:
        raise BadExpression("it is nested too deeply") from None
    for node, parent in _walk(tree, None, MAX_DEPTH):
        if node["type"] == "function_expression":
            _check_function(node["value"], len(node["children"]))
        elif node["type"] == "expref" and parent not in ("map", "sort_by", "min_by", "max_by"):
            raise BadExpression("`&` is only for the arguments of map, sort_by, min_by and max_by")
    return tree


def _walk(node: _Node, function: str | None, depth: int) -> Iterator[tuple[_Node, str | None]]:
    """Yield each node, with the function whose argument it is."""
    if depth == 0:
        raise BadExpression("it is nested too deeply")
    yield node, function
    called = node["value"] if node["type"] == "function_expression" else None
    for child in node["children"]:
        if isinstance(child, dict):
            yield from _walk(child, called, depth - 1)


def _check_function(name: str, count: int) -> None:
    table: dict[str, Any] = functions.Functions.FUNCTION_TABLE
    if name not in table:
        raise BadExpression(f"there is no function {name}(); there are {', '.join(sorted(table))}")
    signature = table[name]["signature"]
    variadic = signature[-1].get("variadic", False)
    if count < len(signature) or (count > len(signature) and not variadic):
        raise BadExpression(f"{name}() takes {len(signature)} argument(s), not {count}")
