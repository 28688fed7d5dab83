"""The examples that `help()` shows all run, and print what they say."""

import doctest
import inspect
import pkgutil
import re
from functools import cached_property
from importlib import import_module

import pytest

import outof


def is_ours(thing):
    return (inspect.isclass(thing) or inspect.isfunction(thing)) and thing.__module__.startswith("outof.")


def entry_points():
    for name in outof.__all__:
        thing = getattr(outof, name)
        if not inspect.ismodule(thing):
            yield thing
            continue
        defined = [
            key for key, value in vars(thing).items() if is_ours(value) and value.__module__ == thing.__name__
        ]
        yield from (getattr(thing, key) for key in getattr(thing, "__all__", defined) if key[0] != "_")


def methods(owner):
    """The functions behind a class's public methods and properties, inherited ones too."""
    for name in dir(owner):
        member = inspect.getattr_static(owner, name)
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        if name[0] != "_" and name != "reported":  # that and the class methods serve the package itself
            yield member


def returned(function):
    """The classes in its return annotation. One imported for type checking alone is sought in `outof.api`."""
    annotation = function.__annotations__.get("return")
    for name in re.findall(r"\w+", str(annotation)):
        found = function.__globals__.get(name, API_CLASSES.get(name))
        if inspect.isclass(found):
            yield found


def public_objects():
    found, waiting = {}, list(entry_points())
    while waiting:
        if is_ours(thing := waiting.pop()) and thing not in found:
            found[thing] = f"{thing.__module__}.{thing.__qualname__}"
            waiting += methods(thing) if inspect.isclass(thing) else returned(thing)
    return dict(sorted((name, thing) for thing, name in found.items()))


API_CLASSES = {
    name: value
    for module in pkgutil.walk_packages(import_module("outof.api").__path__, "outof.api.")
    for name, value in inspect.getmembers(import_module(module.name), inspect.isclass)
    if value.__module__ == module.name
}
PUBLIC = public_objects()
WITH_EXAMPLES = [name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(examples, out=report.append).failed, "".join(report)


def test_the_search_reaches_the_classes_of_results():
    fit = outof.fit("cbind(y, n - y) ~ root", outof.datasets.load("orob2"), "binomial")
    results = [fit, fit.check(), fit.drop1(), fit.emmeans("root"), outof.distributions.compois(1, 1)]
    assert {*map(type, results), type(fit).report, outof.priors.Normal, outof.datasets.load} <= {
        *PUBLIC.values()
    }


@pytest.mark.xfail(strict=True, reason="some public docstrings have no example yet")
def test_every_public_object_has_an_example():
    assert [name for name in PUBLIC if name not in WITH_EXAMPLES] == []
