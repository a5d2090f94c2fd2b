"""What a TFLite file holds besides its graphs: metadata, and files appended as a zip archive."""

from __future__ import annotations

import json
import zipfile
import zlib
from pathlib import Path

from nnferry.formats.tflite import LAYOUT_ENTRIES, PROPERTIES_ENTRY, AppendedFiles, Metadata
from nnferry.importers.tflite.file import File

_MAX_BYTES = 2**28
_UNREADABLE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError, OverflowError)


def read_properties(file: File) -> dict[str, str]:
    entry = file.metadata.get(PROPERTIES_ENTRY)
    try:
        found = None if entry is None else json.loads(entry.tobytes())
    except (ValueError, RecursionError):
        found = None
    return found if isinstance(found, dict) and all(isinstance(text, str) for text in found.values()) else {}


def read_attachments(file: File, path: Path, notices: list[str]) -> dict[str, object]:
    attachments: dict[str, object] = {}
    skipped = LAYOUT_ENTRIES | ({PROPERTIES_ENTRY} if read_properties(file) else set())
    entries = {name: data for name, data in file.metadata.items() if name not in skipped}
    if sum(data.size for data in entries.values()) > _MAX_BYTES:
        notices.append(f"left out the metadata, which is larger than {_MAX_BYTES >> 20} MB")
    elif entries:
        attachments[f"metadata ({', '.join(entries)})"] = Metadata({n: data.tobytes() for n, data in entries.items()})
    try:
        files = _appended_files(path)
    except _UNREADABLE as error:
        notices.append(f"left out the files appended to the model, which cannot be read: {error}")
    else:
        if files:
            attachments[f"appended files ({', '.join(files)})"] = AppendedFiles(files)
    return attachments


def _appended_files(path: Path) -> dict[str, bytes]:
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > _MAX_BYTES:
            raise ValueError(f"they are larger than {_MAX_BYTES >> 20} MB")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("they are neither stored nor deflated")
        return {member.filename: archive.open(member).read(member.file_size) for member in members}
