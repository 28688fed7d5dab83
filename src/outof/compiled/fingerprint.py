"""A digest of all that decides a kernel's machine code, which is the key of its disk cache.

numba's key covers the kernel's file alone. It misses the kernels and constants that come from other files,
and the compile options. This one follows the names that a kernel uses, wherever they are defined.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

# Environment variables, each after NUMBA_, that change the code.
_NUMBA_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")


def fingerprint(kernel: Any) -> str:
    settings = [getattr(numba.config, name, None) for name in _NUMBA_SETTINGS]
    source = _Describer(_package(kernel.__module__)).describe(kernel)
    return sha256(repr((numba.__version__, np.__version__, settings, source)).encode()).hexdigest()


class _Describer:
    """Turns a value into nested plain data whose repr is the same in every process."""

    def __init__(self, package: str) -> None:
        self.package = package  # functions of any other are known by name
        self.seen: set[FunctionType] = set()

    def describe(self, value: Any) -> object:
        match value:
            case np.ndarray():
                return value.dtype.str, value.shape, sha256(value.tobytes()).hexdigest()
            case tuple() | list():
                return getattr(value, "_fields", ()), [self.describe(item) for item in value]
            case set() | frozenset():
                return sorted(map(repr, value))
            case dict():
                return self.describe(sorted(value.items(), key=lambda item: repr(item[0])))
            case CodeType():
                return value.co_code, value.co_names, value.co_varnames, self.describe(value.co_consts)
            case type():
                return value.__module__, value.__qualname__, getattr(value, "_fields", ())
        function = inspect.unwrap(value) if callable(value) else None
        if isinstance(function, FunctionType) and _package(function.__module__) == self.package:
            return self.describe(getattr(value, "targetoptions", None)), self.function(function)
        return re.sub(r" at 0x\w+", "", repr(value))

    def function(self, function: FunctionType) -> object:
        name = function.__module__, function.__qualname__
        if function in self.seen:
            return name
        self.seen.add(function)
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        used = list(self.look_up(_names_in(function.__code__), function.__globals__))
        return name, self.describe((function.__code__, function.__defaults__, enclosed, used))

    def look_up(self, names: set[str], namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """What the names stand for here, and as attributes of the package's modules among them."""
        for name in sorted(names & namespace.keys()):
            value = namespace[name]
            if not isinstance(value, ModuleType):
                yield name, value
            elif _package(value.__name__) == self.package:
                yield from self.look_up(names - {name}, vars(value))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _names_in(code: CodeType) -> set[str]:
    nested = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested)
