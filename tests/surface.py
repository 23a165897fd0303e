"""Describes what programs can rely on in the importable alignkit. As a script, it prints a release's record."""

import argparse
import dataclasses
import importlib
import inspect
import json
import pkgutil

import alignkit
import torch

# The least that a module can be made from.
REQUIRED = {
    "activation": "tanh",
    "big_blank_durations": [2],
    "blank": 3,
    "classes": 4,
    "durations": [0, 1],
    "features": 2,
}


def public_modules():
    names = [each.name for each in pkgutil.walk_packages(alignkit.__path__, "alignkit.") if "._" not in each.name]
    return [importlib.import_module(name) for name in ["alignkit", *sorted(names)]]


def parameters_of(function):
    """As they are written after `def`, without annotations."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))[1:-1]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("alignkit")


def instance(module_class):
    names = inspect.signature(module_class).parameters
    needs = [name for name in REQUIRED if name in names or (name == "durations" and "TDT" in module_class.__name__)]
    return module_class(**{name: REQUIRED[name] for name in needs})


def options_of(module_class):
    """A module's public attributes, which hold the defaults that `**options` hides from its signature."""
    module = instance(module_class)
    options = {name: repr(value) for name, value in vars(module).items() if not name.startswith("_")}
    return options | {name: repr(list(value.shape)) for name, value in module.state_dict().items()}


def describe_class(cls):
    members = {
        name: inspect.getattr_static(cls, name)
        for base in cls.__mro__
        if is_ours(base)
        for name in vars(base)
        if not name.startswith("_") or name == "__len__"
    }
    description = {
        "bases": [f"{base.__module__}.{base.__name__}" for base in cls.__mro__[:-1] if not is_ours(base)],
        "methods": {name: parameters_of(each) for name, each in members.items() if inspect.isfunction(each)},
    }
    if not issubclass(cls, BaseException):
        description["parameters"] = parameters_of(cls)
    if dataclasses.is_dataclass(cls):
        description["fields"] = [field.name for field in dataclasses.fields(cls)]
        description["is_frozen"] = cls.__dataclass_params__.frozen
    if issubclass(cls, torch.nn.Module):
        description["attributes"] = options_of(cls)
    return description


def describe(value):
    if inspect.isclass(value):
        return describe_class(value)
    return {"parameters": parameters_of(value)} if callable(value) else {"type": type(value).__name__}


def schemas():
    importlib.import_module("alignkit.torch")
    names = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("alignkit::"))
    return [str(schema_named(name)) for name in names]


def schema_named(name):
    operator, _, overload = name.removeprefix("alignkit::").partition(".")
    return getattr(getattr(torch.ops.alignkit, operator), overload or "default")._schema


def commands(parser):
    """The arguments of the program and of each of its commands: a flag by each spelling, the others by position."""
    found = {parser.prog: {}}
    positions = iter(range(len(parser._actions)))
    for action in parser._actions:
        for name in action.option_strings or [str(next(positions))]:
            found[parser.prog][name] = {
                "is_required": action.required,
                "takes_value": action.nargs != 0,
                "default": repr(action.default),
                "choices": None if action.choices is None else list(action.choices),
            }
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                found |= commands(command)
    return found


def record():
    from alignkit._arguments import parser

    modules = {
        module.__name__: {name: describe(getattr(module, name)) for name in module.__all__}
        for module in public_modules()
        if hasattr(module, "__all__")
    }
    return {"modules": modules, "schemas": schemas(), "commands": commands(parser())}


if __name__ == "__main__":
    print(json.dumps(record(), indent=1))
