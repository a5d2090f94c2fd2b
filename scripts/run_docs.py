"""Runs the `sh` and `python` blocks of each page in docs/ and of the README, in order, in a scratch folder.

A block with a further word after its language, such as `python needs-torch`, is not run.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def failure_of(page: Path) -> str | None:
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "models", Path(folder, "models"))
        for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
            command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            if result.returncode:
                return f"{code}\n{result.stderr}"
    return None


def main() -> int:
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    with ThreadPoolExecutor(2) as pool:
        failures = list(pool.map(failure_of, pages))
    for page, failure in zip(pages, failures):
        print(f"{page.relative_to(ROOT)}: {'ok' if failure is None else 'FAILED'}\n{failure or ''}".rstrip())
    return int(any(failures))


if __name__ == "__main__":
    sys.exit(main())
