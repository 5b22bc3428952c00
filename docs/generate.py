"""Prints options.md from the code. Run `make docs`."""

from dataclasses import replace

from flowbench import GROUPS, Table
from flowbench.cli.listing import options_table
from flowbench.host.registry import registry
from flowbench.report.export import as_markdown

INTRODUCTION = """\
# Options

Generated from the code by `make docs`. `flowbench list NAME` prints the same, and
`flowbench COMMAND --help` the commands' own flags. A value is read as JSON, or else as text.
"""


def sections():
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


if __name__ == "__main__":
    print("\n".join(sections()), end="")
