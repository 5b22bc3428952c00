"""Writes options.md and reference.md from the code. Run `make docs`."""

import ast
import inspect
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import flowbench
from flowbench import GROUPS, Table
from flowbench.cli.listing import options_table
from flowbench.host.registry import registry
from flowbench.report.export import as_markdown

INTRODUCTION = """\
# Options

Generated from the code by `make docs`. `flowbench list NAME` prints the same, and
`flowbench COMMAND --help` the commands' own flags. A value is read as JSON, or else as text.
"""
INTERNAL = {
    "Trace": "scene prefix prefill state branch is_plain binder n_cross_keys keys",
    "Model": "state checked_once require_current refusing_samples read ranked_prefix remember "
    "checked",
    "Group": "key holds require_same_prompt row_slots singles_out_last prompt",
    "Feed": "text text_start ranks tokens host_blocks text_position next_position streams "
    "first_rows followed_by",
    "Values": "rows origin",
    "Run": "summariser renderer",
}
"""Members that serve flowbench's other modules, and may change."""


def options():
    plugins = registry()
    yield INTRODUCTION
    for title, shelf in (
        ("Probes (-P)", plugins.probes),
        ("Tasks (-T)", plugins.tasks),
        ("Adapters (-M)", plugins.models),
    ):
        yield f"## {title}\n"
        own = [entry.plugin for entry in shelf.entries if entry.origin.startswith("flowbench-mllm")]
        for plugin in own:
            table = options_table(plugin)
            yield f"### {table.title}\n\n{table.caption}\n"
            if table.rows:
                yield as_markdown(replace(table, caption=""))
    yield "## Token groups\n\nThe names that a flow, `SOURCE->TARGET`, is made of.\n"
    yield as_markdown(
        Table(title="", columns=["group", "tokens"], rows=list(map(list, GROUPS.items())))
    )


def reference():
    yield (
        "# Reference\n\nAll that `flowbench` exports, generated from the code by `make docs`. "
        "Start with [the Python guide](python.md).\n"
    )
    for name in sorted(flowbench.__all__, key=str.lower):
        exported = getattr(flowbench, name)
        yield f"## {name}\n"
        if inspect.isfunction(exported):
            yield f"`{call(name, exported)}`\n\n{about(exported)}\n"
        elif inspect.ismodule(exported):
            yield f"{about(exported)}\n"
            yield listing({member: getattr(exported, member) for member in exported.__all__})
        elif inspect.isclass(exported) and exported.__module__.startswith("flowbench"):
            yield f"{about(exported)}\n"
            yield from filter(None, [listing(members(exported))])
        else:
            yield f"{about_value(name)}\n"


def about(thing):
    """The docstring on one line. A dataclass without one gets its signature, which says nothing."""
    text = " ".join((inspect.getdoc(thing) or "").split())
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text


def call(name, function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def described_names(statements):
    """Each name that is assigned or annotated, with the docstring under it if there is one."""
    described = {}
    for statement, following in pairwise([*statements, None]):
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        if isinstance(targets[0], ast.Name):
            text = isinstance(following, ast.Expr) and getattr(following.value, "value", "")
            described[targets[0].id] = " ".join((text or "").split())
    return described


def about_value(name):
    """Of a type alias or a table, which is described where it is assigned."""
    for file in sorted(Path(flowbench.__file__).parent.rglob("*.py")):
        if text := described_names(ast.parse(file.read_text()).body).get(name):
            return text
    raise LookupError(f"{name} is exported and not described")


def members(cls):
    [definition] = ast.parse(inspect.getsource(cls)).body
    own = described_names(definition.body)
    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef):
            own[statement.name] = getattr(cls, statement.name)
    hidden = INTERNAL.get(cls.__name__, "").split()
    return {name: own[name] for name in own if not name.startswith("_") and name not in hidden}


def listing(by_name):
    """A line for each member that is described or can be called; then the others' names."""
    lines, plain = [], []
    for name, member in by_name.items():
        is_called = inspect.isfunction(member) or inspect.ismethod(member)
        text = member if isinstance(member, str) else about(member)
        if text or is_called:
            lines.append(f"- `{call(name, member) if is_called else name}`{text and ': '}{text}\n")
        elif name != "kind":
            plain.append(f"`{name}`")
    return "".join([f"- {', '.join(plain)}\n"] * bool(plain) + lines)


PAGES = {"options.md": options, "reference.md": reference}

if __name__ == "__main__":
    for page, sections in PAGES.items():
        Path(__file__).with_name(page).write_text("\n".join(sections()), encoding="utf-8")
