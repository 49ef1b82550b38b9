"""Emulate `lazy import` on Python 3.14, for `test-windows` while conda-forge has no Python 3.15 for Windows.

`python lazy_imports.py SITE_PACKAGES` replaces each such statement in the installed package with `defer_import`.
"""

import ast
import builtins
import shutil
import sys
from pathlib import Path


class LazyBuiltins(dict):
    """A module's builtins, which also resolve its lazily imported names on first use."""

    def __init__(self, namespace: dict) -> None:
        super().__init__(vars(builtins))
        self.namespace, self.statements = namespace, {}

    def __missing__(self, name: str) -> object:
        exec(self.statements[name], self.namespace)
        return self.namespace[name]

    def get_attribute(self, name: str) -> object:
        if name not in self.statements:
            raise AttributeError(name)
        return self[name]


def defer_import(namespace: dict, statement: str, names: list[str]) -> None:
    """Execute `statement` in the module `namespace` when one of `names` is first used."""
    if not isinstance(namespace["__builtins__"], LazyBuiltins):
        namespace["__builtins__"] = LazyBuiltins(namespace)
        namespace["__getattr__"] = namespace["__builtins__"].get_attribute
    namespace["__builtins__"].statements |= dict.fromkeys(names, statement)


def rewrite_file(path: Path) -> None:
    """Keep the line numbers, for tracebacks."""
    lines = path.read_text().split("\n")
    for node in ast.parse("\n".join(lines)).body:
        if getattr(node, "is_lazy", False):
            names = [alias.asname or alias.name.partition(".")[0] for alias in node.names]
            statement = ast.unparse(node).removeprefix("lazy ")
            call = f"__import__('lazy_imports').defer_import(globals(), {statement!r}, {names})"
            lines[node.lineno - 1 : node.end_lineno] = [call] + [""] * (node.end_lineno - node.lineno)
    path.write_text("\n".join(lines))


if __name__ == "__main__":
    shutil.copy(__file__, sys.argv[1])
    for source_file in Path(sys.argv[1], "sidelong").rglob("*.py"):
        rewrite_file(source_file)
