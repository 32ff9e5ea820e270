"""A text file as people save it: in any Unicode encoding, with or without a byte order mark."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from counterfoil.config.errors import ConfigError

# Claude Code keeps its history in the same file as its servers, which makes it megabytes long.
MAX_FILE_BYTES = 32 * 1024 * 1024


class TextFile(msgspec.Struct, frozen=True):
    """A file's text, line ends untouched, with what it takes to write it back the same way."""

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding)


def read_text(path: Path) -> TextFile:
    with _opened(path) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MiB. Check the path.")
    mark, encoding = _detect_encoding(data)
    body = data[len(mark) :]
    try:
        return TextFile(body.decode(encoding), encoding, mark)
    except UnicodeDecodeError as error:
        before = body[: error.start].decode(encoding, "replace")
        line, column = position_of(before, len(before))
        raise _not_text(f"{path}:{line}:{column}", encoding) from None


def read_lines(path: Path) -> Iterator[str]:
    """Stream a file of any size. Every line end becomes a line feed."""
    with _opened(path) as file:
        mark, encoding = _detect_encoding(file.peek(len(codecs.BOM_UTF32)))
        file.read(len(mark))
        try:
            with io.TextIOWrapper(file, encoding) as lines:
                yield from lines
        except UnicodeDecodeError:
            raise _not_text(str(path), encoding) from None


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise ConfigError(f"{path}: this is a directory. Name a file in it.") from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}).") from None
    except ValueError:
        raise ConfigError(f"{str(path)!r} cannot be the name of a file.") from None


def _not_text(place: str, encoding: str) -> ConfigError:
    # Guessing a code page could turn a path or a password into another one.
    return ConfigError(f"{place}: this is not {encoding.upper()} text. Save the file as UTF-8.")


def position_of(text: str, offset: int) -> tuple[int, int]:
    """The line and column of a character, both counted from 1."""
    before = text[:offset].replace("\r\n", "\n").replace("\r", "\n")
    return before.count("\n") + 1, len(before) - before.rfind("\n")


def line_end_of(text: str) -> str:
    return next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")


def _detect_encoding(data: bytes) -> tuple[bytes, str]:
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # The file is written back in the same byte order.
        encoding += "-le" if data.startswith(codecs.BOM_LE) else "-be"
    mark = "\ufeff".encode(encoding)
    return mark if data.startswith(mark) else b"", encoding
