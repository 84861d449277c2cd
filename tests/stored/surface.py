"""Lists what the manual lets programs use: names, signatures, commands, flags and keys."""

import importlib
import inspect
import re
from itertools import takewhile
from typing import Literal, get_args, get_origin

import dalsegno
from dalsegno import catalog
from dalsegno.cli import build_app
from dalsegno.config import RunConfig, keys
from dalsegno.engine.building import config_class

PACKAGES = ["dalsegno", "dalsegno.config", "dalsegno.engine"]
REQUIRED = "(required)"
# The manual shows these methods, but of other classes.
_NAMESAKES = re.compile(r"speech/.*\.(run|encode|frames|logits)|.*/.*\.(train|blocks)")


def describe(repository):
    """Of the names, those that the manual or an example shows as code."""
    pages = [repository / "README.md", *repository.glob("docs/*.md")]
    code = [each for page in pages for each in re.findall(r"`+([^`]+)`+", page.read_text())]
    code += [path.read_text() for path in repository.glob("examples/**/*.py")]
    words = set(re.findall(r"\w+", "\n".join(code)))
    calls = set(re.findall(r"\.(\w+)\(", "\n".join(code)))

    def is_shown(name):
        owner, *members = name.removeprefix("dalsegno.").split(".")
        if "/" in owner:  # a built-in model, which only `load` builds
            return bool(members) and members[0] in calls and not _NAMESAKES.fullmatch(name)
        return {owner, *members} <= words | {"config", "engine"}

    shown = {name: parameters for name, parameters in names().items() if is_shown(name)}
    return {"names": shown, "commands": commands(), "keys": config_keys(), "presets": presets()}


def presets():
    return dalsegno.presets()["presets"]


def names():
    """The parameters of each exported name, built-in model and method; None where it has none."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            found |= _with_members(f"{package.__name__}.{name}", getattr(package, name))
    for name, model in _built_in("MODELS").items():
        found |= _with_members(name, model)
    return found


def commands(app=None, prefix="dalsegno"):
    """For each command, its positional arguments in order, and the default of each flag."""
    app, found = app or build_app(), {}
    for name in app:
        if not name.startswith("-"):
            found |= commands(app[name], f"{prefix} {name}")
    if app.default_command is not None:
        arguments = app.assemble_argument_collection(parse_docstring=False)
        found[prefix] = {
            "positional": [
                each.field_info.name for each in arguments if each.field_info.is_positional
            ],
            "flags": {
                flag: REQUIRED if each.required else _shown(each.field_info.default)
                for each in arguments
                for flag in each.parameter.name
                if flag.startswith("-")
            },
        }
    return found


def config_keys():
    """The choices of every key. A recipe lists those in which it differs."""
    common = _keys_of(RunConfig)
    found = {"every run": common}
    for name, recipe in _built_in("RECIPES").items():
        own = _keys_of(config_class(recipe))
        found[name] = {key: value for key, value in own.items() if common.get(key) != value}
    return found


def accepts_the_calls_of(now, before):
    """Whether every call that fitted the parameters `before` also fits those of `now`."""
    if before is None or now is None:
        return before is None
    order, defaults = _split(now)
    old_order, old_defaults = _split(before)
    keeps_order = order[: len(old_order)] == old_order
    keeps_defaults = all(
        name in defaults and (defaults[name] or not default)
        for name, default in old_defaults.items()
    )
    added = defaults.keys() - old_defaults.keys()
    return keeps_order and keeps_defaults and all(defaults[n] or n[0] == "*" for n in added)


def _split(parameters):
    """The names that may be given by position, and the default of each parameter."""
    defaults = dict(parameter.partition("=")[::2] for parameter in parameters)
    order = list(takewhile(lambda name: name[0] != "*", defaults))
    defaults.pop("*", None)
    return order, defaults


def _keys_of(schema):
    found = {}
    for key, field in keys.walk(schema):
        literals = [
            kind for kind in keys.alternatives(field.annotation) if get_origin(kind) is Literal
        ]
        found[key] = [choice for kind in literals for choice in get_args(kind)]
    return found


def _built_in(table):
    return {
        f"{family}/{name}": catalog.find_class(table, f"{family}/{name}", trust_code=False)
        for family in catalog.families()
        for name in getattr(importlib.import_module(catalog.family_package(family)), table)
    }


def _with_members(name, value):
    found = {name: _parameters(value)}
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("dalsegno")]
        for member in {member for base in ours for member in vars(base)}:
            if not member.startswith(("_", "model_")):
                found[f"{name}.{member}"] = _parameters(inspect.getattr_static(value, member))
    return found


def _parameters(value):
    """As in a `def`, without annotations: `["a", "b=1", "*", "c", "**more"]`."""
    value = getattr(value, "__func__", value)
    is_class = inspect.isclass(value) and not hasattr(value, "model_fields")
    if not (inspect.isfunction(value) or is_class):
        return None
    parameters = []
    for each in inspect.signature(value).parameters.values():
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.kind is each.KEYWORD_ONLY and not any(p.startswith("*") for p in parameters):
            parameters.append("*")
        default = "" if each.default is each.empty else f"={_shown(each.default)}"
        parameters.append(f"{stars}{each.name}{default}")
    return parameters


def _shown(default):
    is_plain = isinstance(default, (bool, int, float, str, tuple, list, type(None)))
    return repr(default) if is_plain else "..."
