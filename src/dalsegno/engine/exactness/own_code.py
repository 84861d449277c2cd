"""Tells a user's own code from libraries, and notices when it is edited."""

import ast
import hashlib
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from dalsegno import catalog
from dalsegno.runs.record import CodeRecord

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
# The run's config records these arguments of `fit` and `train`, and judges a change to them.
_JUDGED_ARGUMENTS = {"epochs", "steps", "out", "overrides", "amend"}

_adopted_packages = {"__main__", "__mp_main__"}


def is_users_recipe(name: str) -> bool:
    return ":" in name or name == catalog.FIT


def adopt_package(module_name: str) -> None:
    """Count the package of a user's recipe as their own, even if it is installed."""
    if (package := module_name.partition(".")[0]) != "dalsegno":
        _adopted_packages.add(package)


def is_own(module_name: str | None) -> bool:
    package = (module_name or "builtins").partition(".")[0]
    if package in _adopted_packages:
        return True
    if package in sys.stdlib_module_names or package == "dalsegno":
        return False
    if (module := sys.modules.get(module_name or "")) is None:
        return True  # run from a file or a text, without being imported
    return (file := getattr(module, "__file__", None)) is not None and not _is_library_file(file)


def names_in(code: CodeType) -> list[str]:
    """The global and attribute names that a function, or one inside it, uses."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in names_in(each))]


def describe_code(functions: Iterable[FunctionType]) -> CodeRecord:
    """The hash of each file that these functions come from or import, and their commit."""
    hashes: dict[str, str] = {}
    files: dict[Path, str] = {}
    for function in functions:
        file = Path(function.__code__.co_filename)
        if function.__globals__.get("__file__") and file.is_file():
            _add_with_imports(function.__globals__, files)
        elif not function.__globals__.get("__file__"):  # a notebook has cells, not files
            name = function.__qualname__
            hashes[name] = _digest(hashes.get(name, "") + _code_text(function.__code__))
    hashes.update({name: _digest(_source_text(file)) for file, name in files.items()})
    return CodeRecord(hashes=hashes, commit=_commit(next(iter(files)).parent) if files else None)


def describe_functions(functions: Iterable[FunctionType]) -> dict[str, str]:
    """By name, a short digest of their code. It holds within one version of Python."""
    texts: dict[str, str] = {}
    for function in functions:
        name = function.__qualname__.rpartition("<locals>.")[2]
        texts[name] = texts.get(name, "") + _code_text(function.__code__)
    return {name: f"code {_digest(text)[:8]}" for name, text in texts.items()}


def edits(before: CodeRecord | None, after: CodeRecord | None) -> list[str]:
    if before is None or after is None:
        return []
    edited = [name for name, each in after.hashes.items() if before.hashes.get(name, each) != each]
    if not edited:
        return []
    cause = f"the source of {', '.join(edited)} was edited"
    if before.commit and after.commit and before.commit != after.commit:
        cause += f" (from commit {before.commit[:10]} to {after.commit[:10]})"
    return [cause]


@cache
def _is_library_file(file: str) -> bool:
    path = Path(file)
    return bool(_LIBRARY_FOLDERS & set(path.parts)) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def _add_with_imports(namespace: dict[str, object], files: dict[Path, str]) -> None:
    file = Path(str(namespace.get("__file__")))
    if file in files or file.suffix != ".py" or not file.is_file():
        return
    packages = str(namespace["__name__"]).split(".")
    depth = len(packages) + (file.name == "__init__.py")
    files[file] = "/".join(file.parts[-depth:])
    for value in list(namespace.values()):
        if isinstance(value, type | FunctionType):
            value = sys.modules.get(value.__module__)
        if isinstance(value, ModuleType) and is_own(value.__name__):
            _add_with_imports(vars(value), files)


def _source_text(file: Path) -> str:
    """The file without its comments and layout, which change no result."""
    source = file.read_bytes()
    try:
        tree = ast.parse(source)
    except SyntaxError:  # it is being edited right now
        return source.hex()
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("fit", "train")):
            node.keywords = [each for each in node.keywords if each.arg not in _JUDGED_ARGUMENTS]
    return ast.unparse(tree)


def _code_text(code: CodeType) -> str:
    def constant_text(constant: object) -> str:
        if isinstance(constant, CodeType):
            return _code_text(constant)
        return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)

    return repr([code.co_code, code.co_names, [constant_text(each) for each in code.co_consts]])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _commit(folder: Path) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "rev-parse", "HEAD"]
        answer = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10)
        return answer.stdout.decode().strip()
    return None
