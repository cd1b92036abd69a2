"""Putting an export in object storage, so that it appears whole or not at all.

An object appears whole by itself. A folder's export appears with the file that its readers open first, so that one is
uploaded last.
"""

import dataclasses
import os
from pathlib import Path

from .._io.files import new_id
from .._io.remote import RemotePath
from .commit import OWN_FILE
from .index import FIRST_FILE, INDEX, ExportIndex, is_export

_OPENED_FIRST = {"lmdb": INDEX, "serving": INDEX, "onnx": "model.onnx"}


def check_target(target: RemotePath, format: str, is_folder: bool, overwrite: bool) -> None:
    if is_folder and format not in _OPENED_FIRST:
        raise ValueError(
            f"--format {format} cannot appear at one moment in object storage. Write it to a local folder."
        )
    if (target / _OPENED_FIRST[format] if is_folder else target).is_file():
        if format == "onnx":
            raise FileExistsError(f"{target} exists, and its files cannot be replaced together. Choose another --out.")
        if not overwrite:
            raise FileExistsError(f"{target} exists. Choose another --out, or replace it with --overwrite.")


def upload(local: Path, target: RemotePath, format: str) -> None:
    if local.is_file():
        target.upload(local)
    elif is_export(local) and (target / INDEX).is_file():
        _replace(local, target)
    else:
        last = local / _OPENED_FIRST[format]
        for file in [*(path for path in sorted(local.rglob("*")) if path.is_file() and path != last), last]:
            (target / file.relative_to(local)).upload(file)


def _replace(local: Path, target: RemotePath) -> None:
    """The old index needs its `data.mdb` to the end. So the new one names a copy, and `data.mdb` follows it."""
    index, name = ExportIndex.read(local), f"data-{new_id()}.mdb"
    os.link(local / FIRST_FILE, local / name)
    index = dataclasses.replace(index, files=(dataclasses.replace(index.files[0], file=name),))
    index.write(local / INDEX)
    for file in [*index.file_names, INDEX, FIRST_FILE]:
        (target / file).upload(local / file)
    for old in target.objects():
        if old.parts[:-1] == target.parts and OWN_FILE.fullmatch(old.name) and old.name not in index.file_names:
            old.unlink()
