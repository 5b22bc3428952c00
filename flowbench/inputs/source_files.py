"""The Python files that a class is made of, and whether they still are what Python imported."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from flowbench.errors import UsageError

_imported: dict[str, tuple[object, bytes]] = {}
"""By module name: its spec, which a reload replaces, and its source when it was first seen."""


class SourceFiles:
    """A module's own code: its package or, for a lone file or a notebook, the modules beside it.

    Make it while the module is being run, so that it sees the files as Python did.
    """

    def __init__(self, module_name: str) -> None:
        self.module = sys.modules.get(module_name)
        self.file = _file_of(self.module)
        is_in_package = bool(self.file and getattr(self.module, "__package__", None))
        self._top_names = {module_name.partition(".")[0]}
        if self.file and is_in_package:
            package = str(getattr(self.module, "__package__", ""))
            self._root = self.file.parents[package.count(".") + 1]
            self._top_names = {package.partition(".")[0]}
        else:
            self._root = self.file.parent if self.file else Path.cwd()
            if self._root.name not in ("site-packages", "dist-packages"):
                with suppress(OSError):
                    self._top_names |= {path.stem for path in self._root.iterdir()} - {"flowbench"}
        self._as_imported = dict(self._imported_sources())

    def find(self, module_name: str) -> Path | None:
        """The file of a module that is part of this code."""
        if module_name.partition(".")[0] not in self._top_names:
            return None
        path = self._root.joinpath(*module_name.split("."))
        return next(
            (f for f in (path / "__init__.py", path.with_suffix(".py")) if f.is_file()), None
        )

    def read(self, files: Iterable[Path]) -> list[bytes]:
        """The source of these files, and of the own modules that they import, at any depth."""
        sources, queue = {}, list(files)
        while queue:
            if (file := queue.pop()) not in sources:
                sources[file] = source = _source(file)
                if self._as_imported.setdefault(file, source) != source:
                    raise UsageError(
                        f"{file} was changed after Python imported it, so its old code would run. "
                        "Restart Python, or reload that module and define the plugin again."
                    )
                with suppress(SyntaxError):  # Python says so, if it comes to import the file
                    queue += self._imported_by(file, source)
        return sorted(sources.values())

    def _imported_sources(self) -> Iterator[tuple[Path, bytes]]:
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in self._top_names and (file := _file_of(module)):
                spec = vars(module).get("__spec__")
                if name not in _imported or _imported[name][0] is not spec:
                    _imported[name] = spec, _source(file)
                yield file, _imported[name][1]

    def _imported_by(self, file: Path, source: bytes) -> Iterator[Path]:
        """Imports inside functions count too."""
        package = ".".join(file.parent.relative_to(self._root).parts)
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from filter(None, (self.find(alias.name) for alias in node.names))
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = resolve_name("." * node.level + (node.module or ""), package)
                files = (self.find(f"{module}.{a.name}") or self.find(module) for a in node.names)
                yield from filter(None, files)


def _file_of(module: ModuleType | None) -> Path | None:
    name = getattr(module, "__dict__", {}).get("__file__")
    return Path(name).absolute() if isinstance(name, str) and name.endswith(".py") else None


def _source(file: Path) -> bytes:
    """Empty for a file that is gone. Line ends do not count, as git may change them."""
    try:
        return file.read_bytes().replace(b"\r\n", b"\n")
    except OSError:
        return b""
