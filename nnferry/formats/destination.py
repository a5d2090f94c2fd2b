"""Writes files so that a failure leaves the destination as it was, and a kill leaves no model that is half of each."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from nnferry.errors import ArgumentError, Error
from nnferry.formats.registry import FORMATS

_PREFIX = ".nnferry-"
_SHARE_A_BIN = [format.suffix for format in FORMATS.values() if format.has_bin]
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ROOM_HINT = "free some space, or write to another disk"


@contextmanager
def staged(destination: Path, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a path of the same name in a scratch folder, whose files all move beside `destination` on success.

    None of them may take the place of one of `sources`.
    """
    sources = list(sources)
    try:
        check_destination(destination, sources)
        _remove_abandoned(destination.parent)
        with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=destination.parent) as scratch, _locked(scratch):
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            with _noticing_a_full_disk(new):
                yield new / destination.name
            names = sorted((file.name for file in new.iterdir()), key=lambda name: name == destination.name)
            # Two runs that swap at once could leave the .xml of one beside the .bin of the other.
            with _locked(destination.parent, waits=True) if len(names) > 1 else nullcontext():
                for name in names:
                    _check_replaceable(destination.with_name(name), destination, sources)
                _swap(names, new, old, destination.parent)
    except OSError as error:
        hint = _ROOM_HINT if error.errno in _NO_ROOM else "choose another destination"
        raise ArgumentError(f"cannot write {destination}: {error.strerror or error}", hint) from error


def check_destination(destination: Path, sources: Sequence[Path] = ()) -> None:
    """Refuse at once what would be refused after all the work."""
    if not os.path.isdir(destination.parent):
        raise ArgumentError(f"cannot write {destination}: there is no folder {destination.parent}", "create it first")
    _check_replaceable(destination, destination, sources)
    if destination.suffix.lower() in _SHARE_A_BIN:
        _check_replaceable(destination.with_suffix(".bin"), destination, sources)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot make the folder {folder}: {error.strerror}") from error


def _check_replaceable(file: Path, destination: Path, sources: Sequence[Path]) -> None:
    if not os.path.exists(file):
        return
    siblings = [file.with_suffix(suffix) for suffix in _SHARE_A_BIN if suffix != destination.suffix.lower()]
    owner = next((sibling for sibling in siblings if file.suffix == ".bin" and sibling.exists()), None)
    if any(source.exists() and file.samefile(source) for source in sources):
        problem = "is the source" if file == destination else "is a file of the source"
    elif not file.is_file():
        problem = "is a folder" if file.is_dir() else "is no ordinary file"
    elif not os.access(file, os.W_OK):
        problem = "is read-only"
    elif owner is not None:
        problem = f"holds the weights of {owner.name}"
    else:
        return
    subject = "it" if file == destination else file.name
    raise ArgumentError(f"cannot write {destination}: {subject} {problem}", "choose another name or folder")


def _swap(names: Sequence[str], new: Path, old: Path, folder: Path) -> None:
    """Move the files into `folder`. The model's own file is the last of `names`.

    Several files cannot be replaced at one stroke. So that one leaves first and arrives last: whenever it is
    there, the files beside it are its own.
    """
    leaving = [name for name in reversed(names) if len(names) > 1 and os.path.lexists(folder / name)]
    moves = [(folder / name, old / name) for name in leaving] + [(new / name, folder / name) for name in names]
    begun = []
    try:
        for move in moves:
            begun.append(move)
            os.replace(*move)
    except BaseException:
        for before, after in reversed(begun if len(names) > 1 else []):
            if not os.path.lexists(before):
                os.replace(after, before)
        raise


@contextmanager
def _noticing_a_full_disk(folder: Path) -> Iterator[None]:
    """A library that writes files itself may report a full disk as anything."""
    try:
        yield
    except (Error, OSError):
        raise
    except Exception as error:
        if shutil.disk_usage(folder).free < 2**16:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise


@contextmanager
def _locked(folder: str | Path, waits: bool = False) -> Iterator[bool]:
    """Lock a folder, at the longest until this process ends, however it does. Yields whether that worked."""
    with ExitStack() as stack:
        is_locked = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | (0 if waits else os.O_NOFOLLOW))
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
                is_locked = True
        yield is_locked


def _remove_abandoned(folder: Path) -> None:
    """Remove the scratch folders that killed runs left. One without `new` may be about to be locked."""
    for new in list(folder.glob(f"{_PREFIX}*/new")):
        with _locked(new.parent) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(new.parent, ignore_errors=True)
