"""Installs a Chromium that runs WebNN into .browser/, for the tests only: Debian builds its own without WebNN.

It needs npm and Node. The build is a third party's, so its checksum is pinned. ONNX Runtime Web, which the demo page
falls back to, goes there too.
"""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from nnferry.images.demo_page.runtime import VERSION

PACKAGE = "@sparticuz/chromium@153.0.0"
SHA256 = "53a15d6c3a3d27dfb54c4ba60278b1683136f70cf1e67e989da7dfbd3d451ef0"
FOLDER = Path(__file__).resolve().parent.parent / ".browser"
UNBROTLI = """
const fs = require("fs"), [source, destination] = process.argv.slice(1);
fs.createReadStream(source).pipe(require("zlib").createBrotliDecompress()).pipe(fs.createWriteStream(destination));
"""


def is_genuine(program: Path) -> bool:
    with program.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == SHA256


def unpack(package: str, folder: str) -> None:
    subprocess.run(["npm", "pack", "--silent", package], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
        archive.extractall(folder, filter="data")


def install(program: Path) -> None:
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        unpack(PACKAGE, scratch)
        for name in ("chromium", "swiftshader.tar"):
            subprocess.run(["node", "-e", UNBROTLI, f"package/bin/{name}.br", name], cwd=scratch, check=True)
        unpacked = Path(scratch, "chromium")
        if not is_genuine(unpacked):
            sys.exit(f"the browser in {PACKAGE} does not have the expected checksum")
        # Without these libraries beside it, the browser switches WebNN off.
        with tarfile.open(Path(scratch, "swiftshader.tar")) as libraries:
            libraries.extractall(FOLDER, filter="data")
        unpacked.chmod(0o755)
        unpacked.replace(program)


def install_runtime(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        unpack(f"onnxruntime-web@{VERSION}", scratch)
        Path(scratch, "package").replace(folder)


if __name__ == "__main__":
    chromium = FOLDER / "chromium"
    if not (chromium.exists() and is_genuine(chromium)):
        install(chromium)
    if not (runtime := FOLDER / f"onnxruntime-web-{VERSION}").exists():
        install_runtime(runtime)
    print(chromium)
