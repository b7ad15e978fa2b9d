"""Writes docs/commands.md from the commands' own help."""

import inspect
from pathlib import Path

import click

from waystation.cli import main

PAGE = Path(__file__).parents[1] / "docs/commands.md"
HEAD = """# Commands

`waystation COMMAND --help` adds examples. Commands that read a config take `-c FILE`, and
otherwise [look for it](configuration.md). Those that print data show tables on a terminal, and JSON
when piped or given `--json`.
"""
_COMMON = {"--config", "--json", "--help"}


def _sections(command, words):
    context = click.Context(command)
    is_group = isinstance(command, click.Group)
    if words and (not is_group or command.invoke_without_command):
        arguments = [
            p.make_metavar(context) for p in command.params if isinstance(p, click.Argument)
        ]
        summary = " ".join(inspect.cleandoc(command.help).split("\n\n")[0].split())
        yield f"\n## `{' '.join([*words, *arguments])}`\n\n{summary}\n"
        options = (each for each in command.params if not _COMMON.intersection(each.opts))
        if rows := list(filter(None, (each.get_help_record(context) for each in options))):
            yield "\n| Option | |\n|---|---|\n"
            for name, text in rows:
                yield f"| `{_cell(name)}` | {_cell(text)} |\n"
    for name in command.list_commands(context) if is_group else ():
        yield from _sections(command.get_command(context, name), [*words, name])


def _cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def render():
    return HEAD + "".join(_sections(main, []))


if __name__ == "__main__":
    PAGE.write_text(render())
