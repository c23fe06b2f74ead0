"""Replacing the files of an earlier report or sweep, and never a file of the user's.

A report leaves a list of its files with their checksums. A file that is not on the list, or that has been
edited since, is the user's. While a new report is written, the list has the checksums of both reports, so
whatever an interruption leaves behind is still recognised.
"""

import hashlib
import json
import os
import re
from pathlib import Path

from privgym.core.errors import StorageError
from privgym.core.files import read_versioned, write_atomically

PAGE = "report.html"
LIST = ".report.json"
_FORMAT = "privgym report files"
_VERSION = 1
_FILE_NAME = r"report\.html|[a-z]+\.csv|figures/[a-z0-9-]+\.pdf|sweep-[a-z]+\.(?:csv|pdf)"

Checksums = dict[str, list[str]]
"""For each file's name, the checksums that mark it as a report's."""


def replace_files(folder: Path, files: dict[str, bytes], list_name: str = LIST) -> None:
    """Write the files, and remove those of the earlier report that this one lacks.

    Args:
        folder: the report's folder, which is made if need be.
        files: the content of each, by its path inside the folder.
        list_name: the name of their list. Reports with different lists can share a folder.

    Raises:
        StorageError: before anything is changed, if a file of the user's has one of the names.
    """
    if folder.exists() and not folder.is_dir():
        raise StorageError(f"{folder} is a file, and a report needs a folder")
    new = {name: [_checksum(content)] for name, content in files.items()}
    earlier = _listed(folder / list_name)
    known = {name: earlier.get(name, []) + new.get(name, []) for name in earlier | new}
    ours = {name for name in known if _checksum_of(folder / name) in known[name]}
    for name in files:
        if name not in ours and os.path.lexists(folder / name):
            raise StorageError(
                f"{folder / name} is in the way, and no report left it as it is: move it, or choose another "
                "folder"
            )
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    _write_list(folder / list_name, known)  # Both reports' files are known, in case this one is interrupted.
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in ours - files.keys():
        (folder / name).unlink()
    _write_list(folder / list_name, new)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum_of(file: Path) -> str:
    """The checksum of a regular file, or "" for a link, a folder or nothing."""
    return _checksum(file.read_bytes()) if file.is_file() and not file.is_symlink() else ""


def _write_list(path: Path, checksums: Checksums) -> None:
    content = {"format": _FORMAT, "version": _VERSION, "files": checksums}
    write_atomically(path, json.dumps(content).encode())


def _listed(path: Path) -> Checksums:
    """The files that an earlier report listed, if there was one."""
    if not path.exists():
        return {}
    listed = read_versioned(path, _FORMAT, _VERSION).get("files")
    if not isinstance(listed, dict) or not all(re.fullmatch(_FILE_NAME, name) for name in listed):
        raise StorageError(f"{path} is damaged: it names files that no report has")
    return listed
