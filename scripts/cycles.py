"""Fails if sibling modules of a crate import each other, directly or through others.

Cargo already forbids that between crates. A module and its children may use each other, since that
is how Rust spreads one type over several files. Tests are left out.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]

TESTS = {"tests", "simulation", "golden"}
USE = re.compile(r"\buse ([\w\s:{},*]+);")
NOT_CODE = re.compile(r"//[^\n]*|pub\(in [^)]*\)|#\[cfg\(test\)\]\s*mod \w+ \{.*", re.DOTALL)


def expand(tree: str) -> Iterator[Name]:
    """The paths in `a::{b, c::{d, e as f}}`."""
    stems: list[Name] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},]?)", tree):
        path = stems[-1] + tuple(re.findall(r"\w+", text.split(" as ")[0]))
        if mark == "{":
            stems.append(path)
        elif text.strip():
            yield path
        if mark == "}":
            stems.pop()


def read(source: Path) -> dict[Name, list[Name]]:
    """The paths that each module names."""
    modules: dict[Name, list[Name]] = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
        if not TESTS.intersection(module):
            code = NOT_CODE.sub("", file.read_text())
            trees = USE.findall(code) + re.findall(
                r"\b(?:crate|super)(?:::\w+)+", USE.sub("", code)
            )
            modules.setdefault(module, []).extend(path for tree in trees for path in expand(tree))
    return modules


def home(modules: dict[Name, list[Name]], module: Name, path: Name) -> Name:
    """The module that defines what `path` names, behind any re-exports."""
    for word in path:
        if word in ("crate", "super"):
            module = module[:-1] if word == "super" else ()
        elif (*module, word) in modules:
            module = (*module, word)
        elif word != "self":
            imports = [it for it in modules[module] if it[-1] == word and it != path]
            return home(modules, module, imports[0]) if imports else module
    return module


def cycle(source: Path) -> list[Name]:
    modules = read(source)
    needs: dict[Name, set[Name]] = defaultdict(set)
    for module, paths in modules.items():
        local = (it for it in paths if it[0] in ("crate", "super") or (*module, it[0]) in modules)
        for other in (home(modules, module, path) for path in local):
            forks = (
                at
                for at, (ours, theirs) in enumerate(zip(module, other, strict=False))
                if ours != theirs
            )
            if (at := next(forks, None)) is not None:
                needs[module[: at + 1]].add(other[: at + 1])
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


if __name__ == "__main__":
    found = [(source, names) for source in sys.argv[1:] if (names := cycle(Path(source)))]
    for source, names in found:
        print(f"{source} has an import cycle:", " -> ".join(map("::".join, names)))
    sys.exit(bool(found))
