"""Run every command that the gap report gives, and see that it removes its cause.

    python benchmarks/remedies.py MODEL... [--target NAME]...

Where the report says that nothing else is missing, the command must succeed with no warning. Otherwise the report
for the command's options must no longer have the cause. Exits 1 unless every command passes.
"""

import argparse
import contextlib
import dataclasses
import json
import shlex
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner

import nnferry
from nnferry.backends.catalog import SHIPPED, find_back_end
from nnferry.cli import main as command_line
from nnferry.commands.convert import command as convert_command
from nnferry.gap_report.dry_run import DryRun
from nnferry.options import ExportOptions, ImportOptions


def succeeds(words):
    extra = ["--no-verify", "--json"] if words[0] == "convert" else ["--format", "json"]
    result = CliRunner().invoke(command_line, [*words, *extra])
    if result.exit_code:
        return False
    printed = json.loads(result.stdout)
    return (
        not printed["warnings"] if words[0] == "convert" else printed["models"][0]["targets"][0]["status"] != "missing"
    )


def is_gone(cause, words):
    given = convert_command.make_context("convert", words[1:]).params
    names = ([field.name for field in dataclasses.fields(kind)] for kind in (ImportOptions, ExportOptions))
    reading, writing = ({name: given[name] for name in each if name in given} for each in names)
    run = DryRun(nnferry.load(words[1], **reading), find_back_end(given["target"]), ExportOptions(**writing))
    left = [each for each in run.findings if each.status == "missing" and each.refusal.cause.value == cause.kind]
    return not any(each.node is None or each.node in cause.nodes for each in left)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=lambda text: Path(text).resolve(), nargs="+")
    parser.add_argument("--target", action="append")
    arguments = parser.parse_args()
    results = []
    for path in arguments.models:
        model = nnferry.load(path)
        for target in arguments.target or SHIPPED:
            missing = [cause for cause in nnferry.gaps(model, target).causes if cause.status == "missing"]
            for command, cause in {cause.command: cause for cause in missing if cause.command}.items():
                words, is_last = shlex.split(command)[1:], command == missing[-1].command
                with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                    results.append(succeeds(words) if is_last else is_gone(cause, words))
                if not results[-1]:
                    print(f"STAYS {cause.summary}: {command}", flush=True)
    print(f"{sum(results)}/{len(results)} commands remove their cause")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
