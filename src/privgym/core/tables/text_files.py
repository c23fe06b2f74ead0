"""A file's text: decompressed as its name says, and decoded as the options say."""

import codecs
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from privgym.core.tables.dialect import Dialect

CHUNK = 2**21
"""The characters that are read at a time."""

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# In these encodings, a bad byte can change the meaning of the lines after it, so none is let through.
_STRICT_ENCODINGS = ("utf-16", "utf-32", "utf-7", "iso2022", "hz")


class TextFile:
    """A text file that may be compressed.

    Reading raises OSError if it cannot be opened or decompressed, and UnicodeError if it cannot be decoded.
    """

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self._path = path
        self._encoding = codecs.lookup(dialect.encoding).name
        self._compression = _COMPRESSIONS.get(path.suffix.lower())
        self.suffix = (Path(path.stem) if self._compression else path).suffix.lower()
        """The suffix of the file's name without that of its compression: .csv for a.csv.gz."""

    def _bytes(self) -> pa.NativeFile:
        return pa.input_stream(self._path.open("rb"), compression=self._compression)

    def _text(self) -> TextIO:
        errors = "strict" if self._encoding.startswith(_STRICT_ENCODINGS) else "surrogateescape"
        return io.TextIOWrapper(self._bytes(), self._encoding, errors)

    def chunks(self, skip: int, size: int | None = None) -> Iterator[str]:
        """The text after `skip` lines, in chunks of whole lines that each end in a line feed.

        A line may have ended in LF, CRLF or CR. Byte order marks are left out. A byte that is no text becomes
        a lone surrogate, as does NUL, and so matters only in a cell that is read.
        """
        with self._text() as file:
            for _ in islice(file, skip):
                pass
            while chunk := file.read(size or CHUNK) + file.readline():
                chunk = chunk.replace("\ufeff", "").replace("\0", "\udcff")
                yield chunk if chunk.endswith("\n") else chunk + "\n"

    def compression_fault(self) -> str | None:
        """What is wrong with the file's compression, if anything."""
        if self._compression is None:
            return None
        line = 1
        try:
            with self._bytes() as stream:
                while part := stream.read(2**10):
                    line += part.count(b"\n")
        except OSError as error:
            return error.strerror or (
                f"its {self._compression} compression is damaged or cut off, which shows at about line "
                f"{line}. Copy the file again, or if it is not compressed, rename it"
            )
        return None

    def encoding_fault(self) -> str:
        """Where a file that raised UnicodeError stops being text."""
        line = 1
        with (
            suppress(UnicodeError, OSError),
            io.TextIOWrapper(self._bytes(), self._encoding, "replace") as file,
        ):
            for text in file:
                if "\ufffd" in text:
                    break
                line += 1
        return f"line {line} is not in the encoding {self._encoding}. Name the file's own with --encoding"
