"""Programs written against a release keep working. Additions that they cannot notice are allowed."""

import argparse
import importlib
import inspect
import json
from inspect import Parameter
from pathlib import Path

import alignkit.torch  # noqa: F401
import pytest
import surface
import torch
from alignkit._arguments import parser

RELEASED = json.loads((Path(__file__).parent / "released" / "surface-0.1.0.json").read_text())
NEEDS = {"alignkit.jax": "jax", "alignkit.compat.optax": "jax"}
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature_breaks(released, function):
    """What would stop a call that suits the parameters `released`, or change its meaning."""
    old = inspect.signature(eval(f"lambda {released}: None")).parameters
    new = inspect.signature(function).parameters
    positions = [name for name, each in new.items() if each.kind in BY_POSITION]
    for position, (name, was) in enumerate(old.items()):
        if was.kind in VARIADIC:
            if not any(each.kind == was.kind for each in new.values()):
                yield f"{was} is gone"
        elif name not in new:
            yield f"{name} is gone"
        elif was.kind in BY_POSITION and positions[position : position + 1] != [name]:
            yield f"{name} has left its position"
        elif was.kind != Parameter.POSITIONAL_ONLY and new[name].kind == Parameter.POSITIONAL_ONLY:
            yield f"{name} is no keyword"
        elif was.default is not Parameter.empty and new[name].default != was.default:
            yield f"{name} has another default"
    for name, each in new.items():
        if name not in old and each.default is Parameter.empty and each.kind not in VARIADIC:
            yield f"{name} is required"


def breaks(released, value):
    if "parameters" in released:
        yield from signature_breaks(released["parameters"], value)
    for name, parameters in released.get("methods", {}).items():
        yield from (f"{name}: {each}" for each in signature_breaks(parameters, getattr(value, name)))
    current = surface.describe(value)
    for part in ("bases", "fields"):
        yield from (f"{each} is not among its {part}" for each in released.get(part, []) if each not in current[part])
    for name, default in released.get("attributes", {}).items():
        if current["attributes"].get(name) != default:
            yield f"the attribute {name} is not {default}"
    for part in ("type", "is_frozen"):
        if part in released and current.get(part) != released[part]:
            yield f"{part} is not {released[part]}"


def command_breaks(released, current):
    for name, was in released.items():
        if (new := current.get(name)) is None:
            yield f"{name} is gone"
        elif new["takes_value"] != was["takes_value"] or (not was["is_required"] and new["default"] != was["default"]):
            yield f"{name} means something else"
        elif new["choices"] is not None and not (was["choices"] and set(was["choices"]) <= set(new["choices"])):
            yield f"{name} takes fewer values"
    for name, new in current.items():
        if new["is_required"] and not released.get(name, {}).get("is_required"):
            yield f"{name} is required"


@pytest.mark.parametrize("name", RELEASED["modules"])
def test_a_module_keeps_its_names_and_signatures(name):
    pytest.importorskip(NEEDS.get(name, "numpy"))
    module, released = importlib.import_module(name), RELEASED["modules"][name]
    assert set(released) <= set(module.__all__)
    assert [f"{each}: {found}" for each in released for found in breaks(released[each], getattr(module, each))] == []


def test_exported_programs_find_their_operators():
    for text in RELEASED["schemas"]:
        current = surface.schema_named(text.partition("(")[0])
        assert current.is_backward_compatible_with(torch._C.parse_schema(text)), f"{text} has become {current}"


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command):
    assert list(command_breaks(RELEASED["commands"][command], surface.commands(parser())[command])) == []


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: 0, []),
        (lambda a=0, b=1, c=2: 0, []),
        (lambda a, b=1: 0, ["c is gone"]),
        (lambda a, d=0, b=1, *, c=2: 0, ["b has left its position"]),
        (lambda a, *, b=1, c=2: 0, ["b has left its position"]),
        (lambda a, /, b=1, *, c=2: 0, ["a is no keyword"]),
        (lambda a, b, *, c=3: 0, ["b has another default", "c has another default"]),
        (lambda a, b=1, *, c=2, d: 0, ["d is required"]),
    ],
)
def test_a_break_of_a_signature_is_told_from_an_addition(changed, expected):
    assert list(signature_breaks("a, b=1, *, c=2", changed)) == expected


@pytest.mark.parametrize(
    ("flag", "settings", "expected"),
    [
        ("--level", {"choices": ["word", "line", "page"]}, []),
        ("--grain", {}, ["--level is gone"]),
        ("--level", {"choices": ["word"]}, ["--level takes fewer values"]),
        ("--level", {"default": "word"}, ["--level means something else"]),
        ("--level", {"required": True}, ["--level is required"]),
    ],
)
def test_a_break_of_a_flag_is_told_from_an_addition(flag, settings, expected):
    def described(flag, settings):
        command = argparse.ArgumentParser("command")
        command.add_argument(flag, **settings)
        return surface.commands(command)["command"]

    released = described("--level", {"choices": ["word", "line"]})
    assert list(command_breaks(released, described(flag, settings))) == expected
