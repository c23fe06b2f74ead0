"""A file's text: decompressed as its name says, and decoded as the options say."""

import codecs
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from privgym.core.errors import PrivgymError
from privgym.core.tables.dialect import Dialect

CHUNK = 2**21
"""The characters that are read at a time."""

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}

# In these encodings, a bad byte can change the meaning of the lines after it, so none is let through.
_STRICT_ENCODINGS = ("utf-16", "utf-32", "utf-7", "iso2022", "hz")
_NO_TEXT = "\udcff"
codecs.register_error("privgym-no-text", lambda error: (_NO_TEXT, error.end))


def read_chunks(
    file: BinaryIO, dialect: Dialect, compression: str | None = None, skip: int = 0, size: int | None = None
) -> Iterator[str]:
    """The text after the first `skip` lines of an open file, in chunks that each end in a line feed.

    A line may have ended in LF, CRLF or CR. Byte order marks are left out. A byte that is no text becomes
    a lone surrogate, as does NUL, and so matters only in a cell that is read.

    Raises:
        PrivgymError: if the file cannot be decoded.
        OSError: if it cannot be decompressed.
    """
    is_strict = codecs.lookup(dialect.encoding).name.startswith(_STRICT_ENCODINGS)
    errors = "privgym-no-text" if is_strict else "surrogateescape"
    line = skip + 1
    file.seek(0)
    stream = pa.input_stream(open(file.fileno(), "rb", closefd=False), compression=compression)  # noqa: SIM115
    with suppress(UnicodeError), io.TextIOWrapper(stream, dialect.encoding, errors) as text:
        for _ in islice(text, skip):
            pass
        while chunk := text.read(size or CHUNK) + text.readline():
            if is_strict:
                line += chunk.partition(_NO_TEXT)[0].count("\n")
                if _NO_TEXT in chunk:
                    raise UnicodeError
            chunk = chunk.replace("\ufeff", "").replace("\0", _NO_TEXT)
            yield chunk if chunk.endswith("\n") else chunk + "\n"
        return
    raise PrivgymError(
        f"line {line} is not in the encoding {dialect.encoding}. Name the file's own with --encoding"
    )


def public_encoding(path: Path) -> str:
    """The encoding of a small file that takes no options: UTF-16 with its mark, UTF-8, or Windows' Western.

    It depends on every line, so it is not for private data.
    """
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8" if content.decode(errors="ignore").encode() == content else "cp1252"
