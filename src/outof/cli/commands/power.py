"""Find the power of a planned study by simulation, over numbers of donors and of trials."""

import argparse
from itertools import product
from typing import Any

import outof
from outof.cli.arguments import MODEL, add_layout, add_level, add_model, add_options, given, read
from outof.cli.files import add_plot, save_plot
from outof.cli.output import add_format, write
from outof.errors import OutofError


def _named_number(text: str) -> tuple[str, list[float]]:
    """From "donor=0.5,0.2", or from "0.5", whose name is empty."""
    name, _, values = text.rpartition("=")
    try:
        return name, [float(value) for value in values.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor NAME=NUMBER") from None


def _factor(text: str) -> tuple[str, list[Any]]:
    name, _, levels = text.partition("=")
    if not (name and levels):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=LEVEL,LEVEL")
    return name, [level.strip() for level in levels.split(",")]


_PARAMETERS = {
    "coef": 'the mean\'s coefficients, in order or as in "group[treated]=0.7"',
    "rho": "the beta-binomial's correlation: a number, or LEVEL=NUMBER for each level of the dispformula",
    "nu": "the CMB's or CMP's dispersion, likewise",
    "zprob": "the probability of an extra zero, likewise",
    "dispcoef": "the dispformula's coefficients",
    "zicoef": "the ziformula's coefficients",
    "sd": "standard deviations of random effects, as in donor=0.5 or donor=0.5,0.2",
    "corr": "their correlations, as in donor=0.3",
}
# Options that go to `outof.power` as they are, if they were typed.
_PASSED: dict[str, dict[str, Any]] = {
    "test": {"metavar": "TERM", "help": "the term or coefficient to test, if the formula has several"},
    "component": {"help": "where the term is: cond (default), disp or zi"},
    "donors": {"type": int, "nargs": "+", "metavar": "N", "help": "numbers to try, all groups together"},
    "unit": {"metavar": "COLUMN", "help": "the grouping that names the donors, if that is not clear"},
    "n_sim": {"type": int, "help": "simulated studies of each size (default 500)"},
    "seed": {"type": int, "help": "for the same result every time"},
    "cores": {"type": int, "help": "the most to use (default: all)"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", help="a table of the design, or with --pilot of a pilot study's counts"
    )
    add_model(parser, ("trials",), "~ group")
    add_layout(parser)
    parser.add_argument(
        "--pilot", action="store_true", help="fit the file, for any parameters that are not stated"
    )
    factor: dict[str, Any] = {"type": _factor, "action": "append", "default": [], "metavar": "NAME=LEVELS"}
    parser.add_argument(
        "--between", help="without a file: a factor of donors, as in group=control,treated", **factor
    )
    parser.add_argument(
        "--within", help="and one within each donor, for a formula with (1 | donor)", **factor
    )
    parser.add_argument(
        "--trials", nargs="+", default=[], metavar="N", help="numbers to try, their column, or both"
    )
    values = {"type": _named_number, "nargs": "+", "action": "extend", "metavar": "VALUE"}
    add_options(parser, {name: values | {"help": meaning} for name, meaning in _PARAMETERS.items()})
    add_options(parser, _PASSED)
    add_level(parser)
    add_plot(parser)
    add_format(parser)


def _parameter(name: str, entries: list[tuple[str, list[float]]]) -> Any:
    """A dict if the values have names, else a list."""
    names = [key for key, _ in entries]
    if not any(names):
        return [value for _, values in entries for value in values]
    if not all(names) or len(set(names)) < len(names):
        raise OutofError(f"--{name} must name each of its values once, or none of them.")
    return {key: values[0] if len(values) == 1 else values for key, values in entries}


def _design(options: argparse.Namespace) -> Any:
    """The file, or two donors for each combination of the factors between donors, with levels in order."""
    import pandas as pd

    factors = dict(options.between + options.within)
    if bool(options.file) == bool(factors) or (options.pilot and not options.file):
        raise OutofError(
            "Give the design either as a file, which --pilot needs, or with --between and --within."
        )
    if options.file:
        return read(options)
    typed = given(options, _PASSED)
    if "donors" not in typed:
        raise OutofError("Say how many donors to try, as in --donors 8 16 32.")
    rows = pd.DataFrame(2 * list(product(*factors.values())), columns=list(factors))
    design = rows.astype(
        {name: pd.CategoricalDtype(dict.fromkeys(levels)) for name, levels in factors.items()}
    )
    rows_per_donor = len(list(product(*(levels for _, levels in options.within))))
    return design.assign(**{typed.get("unit", "donor"): design.index // rows_per_donor})


def _trials(texts: list[str]) -> tuple[list[int], str | None]:
    """The numbers of trials to try, and the column that holds the file's."""
    columns = [text for text in texts if not text.isdecimal()]
    if len(columns) > 1:
        raise OutofError(f"--trials takes whole numbers and at most one column, not {' '.join(columns)}.")
    return [int(text) for text in texts if text.isdecimal()], columns[0] if columns else None


def run(options: argparse.Namespace) -> int:
    model, data = given(options, MODEL.keys() - {"trials"}), _design(options)
    numbers, column = _trials(options.trials)
    arguments = {name: _parameter(name, entries) for name, entries in given(options, _PARAMETERS).items()}
    arguments |= given(options, _PASSED) | {"level": options.level}
    if options.pilot:
        pilot = outof.fit(options.formula, data, trials=column, **model)
        result = outof.power(pilot, trials=numbers or None, **arguments)
    else:
        result = outof.power(options.formula, data, trials=numbers or column, **model, **arguments)
    save_plot(options, result.plot)
    write(options.format, {"power": result.table}, repr(result))
    return 0
