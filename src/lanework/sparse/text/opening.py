"""Opening a file of unknown format, and naming it in what goes wrong."""

import contextlib
import gzip
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

type FilePath = str | os.PathLike[str]

# Formats are told apart by their first bytes, because downloads and editors change names.
NPY = re.compile(rb"\x93NUMPY")
ZIP = re.compile(rb"PK")
GZIP = re.compile(rb"\x1f\x8b")
MATRIX_MARKET = re.compile(rb"(\xef\xbb\xbf)?\s*%%?MatrixMarket", re.IGNORECASE)

# Neither NumPy nor zipfile has one exception for a damaged file.
DAMAGED = (
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)

_START_BYTES = 256


def first_bytes(path: FilePath) -> bytes:
    """Return enough of a file to tell its format."""
    # The file is opened again to be read, and a pipe would by then have lost its start.
    if Path(path).is_fifo():
        raise ValueError(f"{path}: this is a pipe; save its contents to a file first")
    with Path(path).open("rb") as file:
        return file.read(_START_BYTES)


def unpacked(path: FilePath, mode: str = "rb", **options: Any) -> IO[Any]:
    """Open a file, or what it holds if it is compressed with gzip."""
    opener: Any = gzip.open if GZIP.match(first_bytes(path)) else open
    file: IO[Any] = opener(path, mode, **options)
    return file


def unpacked_start(path: FilePath) -> bytes:
    """Return enough of what a file holds to tell its format."""
    file = unpacked(path)
    with naming(path), file:
        return bytes(file.read(_START_BYTES))


@contextlib.contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Put the file's name into what goes wrong while its text is read."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise ValueError(f"{path}: the gzip data is cut short or damaged") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def quote(text: str) -> str:
    """Return the start of a line or a cell, for a message."""
    text = text.strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")
