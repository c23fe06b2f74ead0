"""Putting a report's files in place of an earlier report's, and touching no other.

A report leaves a list of its files with their checksums. A file that is not on the list, or that has been
edited since, is the user's.
"""

import hashlib
import json
import os
import re
from pathlib import Path

from privgym.core.errors import StorageError
from privgym.core.files import damaged, read_versioned, write_atomically

PAGE, LIST = "report.html", ".report.json"
_FORMAT, _VERSION = "privgym report files", 1
_MARK = '<meta name="generator" content="privgym">'
_WRITING_SECONDS = 5  # A report's files are written within so long of its page.
_NAME = r"report\.html|[a-z]+\.csv|figures/[a-z0-9-]+\.pdf"

Checksums = dict[str, list[str]]


def replace_report(folder: Path, files: dict[str, bytes]) -> None:
    """Write the files, and remove those of the earlier report that this one lacks.

    Raises:
        StorageError: before anything is changed, if a file of the user's has one of the names.
    """
    if folder.exists() and not folder.is_dir():
        raise StorageError(f"{folder} is a file, and a report needs a folder")
    new = {name: [_checksum(content)] for name, content in files.items()}
    earlier = _listed(folder)
    known = {name: earlier.get(name, []) + new.get(name, []) for name in earlier | new}
    ours = {name: found for name in known if (found := _checksum_of(folder / name)) in known[name]}
    for name in files:
        if name not in ours and os.path.lexists(folder / name):
            raise StorageError(
                f"{folder / name} is in the way, and no report left it as it is: move it, or choose another "
                "folder for the report"
            )
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    _write_list(folder, known)  # Both reports' files are known, in case this one is interrupted.
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in ours.keys() - files.keys():
        (folder / name).unlink()
    _write_list(folder, new)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum_of(file: Path) -> str:
    return _checksum(file.read_bytes()) if file.is_file() and not file.is_symlink() else ""


def _write_list(folder: Path, checksums: Checksums) -> None:
    content = {"format": _FORMAT, "version": _VERSION, "files": checksums}
    write_atomically(folder / LIST, json.dumps(content).encode())


def _listed(folder: Path) -> Checksums:
    """The earlier report's files. With no list, they are those that its page names and is as old as."""
    if (folder / LIST).exists():
        listed = read_versioned(folder / LIST, _FORMAT, _VERSION).get("files")
        if not isinstance(listed, dict) or not all(re.fullmatch(_NAME, name) for name in listed):
            raise damaged(folder / LIST, ValueError("it names files that no report has"))
        return listed
    page = (folder / PAGE).read_text("utf-8", "replace") if (folder / PAGE).is_file() else ""
    if _MARK not in page:
        return {}
    figures = re.findall(rf'<img [^>]* title="({_NAME})">', page)
    tables = re.findall(_NAME, "".join(re.findall("<p>Beside this page are (.*)</p>", page)))
    latest = (folder / PAGE).stat().st_mtime + _WRITING_SECONDS
    found = {name: _checksum_of(folder / name) for name in (PAGE, *figures, *tables)}
    return {
        name: [each] for name, each in found.items() if each and (folder / name).stat().st_mtime <= latest
    }
