"""Which names a task's module defines and uses, read from its source without running it."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_JUDGE_SETTING = re.compile(r"_?use_lmms_judge|config\['metadata'\]\['use_lmms_judge'\]")


@dataclass(frozen=True)
class Module:
    """Both mappings give an empty set for a name that they lack."""

    uses: Mapping[str, set[str]]
    """For each top-level name, the dotted names in its definition. For "", those run on import."""
    imports: Mapping[str, set[str]]
    """For each imported name, what it stands for. For "*", the modules imported whole."""

    @classmethod
    def read(cls, file: Path) -> Self:
        tree = ast.parse(file.read_bytes(), file)
        _drop_switched_off_code(tree, file.parent)
        return cls(_uses(tree), _imports(tree))


def _imports(tree: ast.Module) -> dict[str, set[str]]:
    imports = defaultdict(set)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                root = alias.name.partition(".")[0]
                imports[alias.asname or root].add(alias.name if alias.asname else root)
        elif isinstance(node, ast.ImportFrom):
            source = "." * node.level + (f"{node.module}." if node.module else "")
            for alias in node.names:
                target = source.removesuffix(".") if alias.name == "*" else source + alias.name
                imports[alias.asname or alias.name].add(target)
    return imports


def _uses(tree: ast.Module) -> dict[str, set[str]]:
    uses: dict[str, set[str]] = defaultdict(set)
    for statement in _top_level(tree):
        names = set(_dotted_names(statement))
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            uses[statement.name] |= names
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            # A client that is made on import counts only where it is used. A post counts at once.
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for assigned in (name for target in targets for name in _dotted_names(target)):
                uses[assigned.partition(".")[0]] |= names
            uses[""] |= {name for name in names if name.endswith(".post")}
        else:
            uses[""] |= names
    return uses


def _top_level(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements that an import runs, out of any `if`, `try` or `with` around them."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _top_level(child)
        elif isinstance(child, ast.stmt):
            yield child


def _dotted_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name | ast.Attribute) and re.fullmatch(r"[\w.]+", ast.unparse(node)):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _dotted_names(child)


def _drop_switched_off_code(tree: ast.Module, folder: Path) -> None:
    """Empty each `if` that the environment, or the configs beside the module, make false."""
    constants = {
        ast.unparse(statement.targets[0]): statement.value
        for statement in tree.body
        if isinstance(statement, ast.Assign)
    }

    def is_off(test: ast.expr) -> bool:
        match test:
            case ast.BoolOp(op=ast.And(), values=parts):
                return any(map(is_off, parts))
            case ast.Compare(left=left, ops=[ast.Eq()], comparators=[ast.Constant(value=wanted)]):
                value = _environment_value(constants.get(ast.unparse(left), left))
                return wanted == "__main__" or value not in (None, wanted)
        return bool(_JUDGE_SETTING.fullmatch(ast.unparse(test))) and _configs_say_no_judge(folder)

    for node in ast.walk(tree):
        if isinstance(node, ast.If) and is_off(node.test):
            node.body = []


def _environment_value(expression: ast.expr) -> str | None:
    """What `os.getenv("NAME", "default")` gives now. None for any other expression."""
    match expression:
        case ast.Call(func=function, args=[ast.Constant(str(name)), ast.Constant(str(default))]):
            if ast.unparse(function) in ("os.getenv", "os.environ.get"):
                return os.getenv(name, default)
    return None


def _configs_say_no_judge(folder: Path) -> bool:
    """A module reads this setting from a config of its own choosing, so all of them must agree."""
    configs = "\n".join(file.read_text(encoding="utf-8") for file in folder.glob("*yaml"))
    return set(re.findall(r"(?m)^\s*use_lmms_judge:\s*(\w+)", configs.lower())) == {"false"}
