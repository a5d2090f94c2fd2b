"""The manual and --help fit the commands. `make test-docs` runs the manual's `sh` and `python` blocks."""

import inspect
import re
import shlex
from pathlib import Path

import click
import pytest

import nnferry
from nnferry.cli import main
from nnferry.compiler.pipeline import PIPELINE
from tests.helpers.commands import nnferry_command

ROOT = Path(__file__).parent.parent
PAGES = {page: page.read_text("utf-8") for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
COMMANDS = {name: main.get_command(click.Context(main), name) for name in main.list_commands(click.Context(main))}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def parsed_commands(text):
    """The subcommands that the text's lines call. Raises if one has an option that it does not take."""
    text = text.replace("\\\n", " ")
    calls = [shlex.split(line.partition(" > ")[0]) for line in re.findall(r"^ *(?:\$ )?nnferry (.+)", text, re.M)]
    for name, *arguments in calls:
        COMMANDS[name].make_context(name, arguments)
    return {name for name, *_ in calls}


def commands_in_blocks(*languages):
    blocks = (block for text in PAGES.values() for block in BLOCK.findall(text))
    return parsed_commands("\n".join(code for language, code in blocks if language in languages))


@pytest.mark.parametrize("name", [None, *COMMANDS])
def test_help_has_an_example_that_parses(name):
    _, examples = re.split(r"Examples?:", nnferry_command(*filter(None, [name, "--help"])).stdout)
    assert parsed_commands(examples) == {name or "convert"}


def test_the_manual_runs_every_command():
    assert commands_in_blocks("sh") == set(COMMANDS)


def test_the_commands_that_need_the_readers_own_models_parse():
    assert commands_in_blocks("console")


def test_every_option_and_public_name_is_in_the_manual():
    flags = {flag for c in COMMANDS.values() for p in c.params for flag in (*p.opts[:1], *p.secondary_opts)}
    words = set(re.findall(r"[\w-]+", " ".join(PAGES.values())))
    assert {flag for flag in flags if flag.startswith("-")} <= words
    assert [name for name in nnferry.__all__ if f"| `{name}" not in PAGES[ROOT / "docs" / "api.md"]] == []


def test_every_keyword_is_in_the_api_page():
    functions = filter(inspect.isfunction, (getattr(nnferry, name) for name in nnferry.__all__))
    keywords = {name for function in functions for name in inspect.signature(function).parameters}
    code = " ".join(re.findall(r"`(.+?)`", BLOCK.sub("", PAGES[ROOT / "docs" / "api.md"])))
    assert keywords - set(re.findall(r"\w+", code)) == set()


def test_the_readme_lists_every_page():
    assert [page.name for page in list(PAGES)[1:] if f"(docs/{page.name})" not in PAGES[ROOT / "README.md"]] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], page.name


def test_every_pass_is_described():
    assert [each.name for each in PIPELINE if f"`{each.name}`" not in PAGES[ROOT / "docs" / "architecture.md"]] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_option_once(name):
    listed = re.findall(r"^  (-[\w-]+)", nnferry_command(name, "--help").stdout, re.MULTILINE)
    options = [each.opts[0] for each in COMMANDS[name].params if isinstance(each, click.Option)]
    assert sorted(listed[:-1]) == sorted(options)  # the last is --help


def test_help_lists_an_option_under_its_heading():
    sections = nnferry_command("convert", "--help").stdout.split("\n\n")
    assert [text.partition(":")[0] for text in sections if "  --no-verify " in text] == ["Verification"]
