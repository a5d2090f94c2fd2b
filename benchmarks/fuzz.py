"""Feeds the importers damaged files. Anything but a model or an nnferry.Error is a finding.

    python benchmarks/fuzz.py                          # 20,000 files for each importer
    python benchmarks/fuzz.py --format onnx --start 4711 --count 1 --keep findings

A worker process reads file after file under a cap on memory and on processor time, and is replaced when it dies.
"""

import argparse
import multiprocessing
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from pathlib import Path

import nnferry

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.helpers.mutations import Mutator

FORMATS = ("onnx", "tflite", "openvino")
MEMORY = 2 << 30
SECONDS = 10


def attempt(path: Path, converts: bool) -> str:
    """ "read", "refused", or what went wrong and where."""
    try:
        model = nnferry.load(path)
        if converts:
            nnferry.save(model, path.with_name("converted.onnx"))
    except nnferry.Error:
        return "refused"
    except Exception as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if "nnferry" in Path(frame.filename).parts
        ]
        *callers, place = (f"{frame.filename.rpartition('nnferry/')[2]}:{frame.lineno}" for frame in frames)
        return f"{type(error).__name__} at {place}\t{str(error)[:120]!r}, called from {callers[-2:]}"
    return "read"


def work(mutator: Mutator, numbers: range, converts: bool, pipe) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    warnings.simplefilter("ignore")
    for number in numbers:
        path = mutator.write(number)
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        pipe.send(attempt(path, converts))


def outcomes(mutator: Mutator, numbers: range, converts: bool):
    context = multiprocessing.get_context("fork")
    while numbers:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(mutator, numbers, converts, sender), daemon=True)
        worker.start()
        sender.close()
        while numbers:
            number, numbers = numbers[0], numbers[1:]
            try:
                yield number, receiver.recv()
            except EOFError:
                worker.join()
                is_hang = worker.exitcode == -signal.SIGPROF
                yield number, f"more than {SECONDS} s" if is_hang else f"the process ended with {worker.exitcode}"
                break
        worker.join()


def fuzz(format: str, args: argparse.Namespace) -> int:
    found: dict[str, list[int]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        mutator = Mutator(format, Path(folder), args.every_operator)
        for number, outcome in outcomes(mutator, range(args.start, args.start + args.count), args.convert):
            kind, _, message = outcome.partition("\t")
            if kind not in ("read", "refused", *found):
                print(f"{format} {number}: {kind} {message}", flush=True)
            found[kind].append(number)
        read, refused = (len(found.pop(kind, ())) for kind in ("read", "refused"))
        for number, *_ in found.values() if args.keep else ():
            path = mutator.write(number)
            for file in path.parent.glob(f"{path.stem}.*"):
                shutil.copy(file, args.keep / f"{format}_{number}{file.suffix}")
    findings = sum(map(len, found.values()))
    print(f"{format}: {args.count} files, {read} read, {refused} refused, {findings} findings", flush=True)
    return findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--format", choices=FORMATS, action="append")
    parser.add_argument("--count", type=int, default=20_000, help="files for each importer")
    parser.add_argument("--start", type=int, default=0, help="the number of the first file")
    parser.add_argument("--every-operator", action="store_true", help="also start from a model of each operator")
    parser.add_argument("--convert", action="store_true", help="also write each model that is read as ONNX")
    parser.add_argument("--keep", type=Path, help="a folder for one file of each kind of finding")
    args = parser.parse_args()
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
    return 1 if sum([fuzz(format, args) for format in args.format or FORMATS]) else 0


if __name__ == "__main__":
    sys.exit(main())
