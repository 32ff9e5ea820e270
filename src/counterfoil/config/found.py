"""Reads a client's file that was found and not named. It may be empty, or hold only settings."""

from pathlib import Path

from counterfoil.config import dialects, jsonc
from counterfoil.config.documents import Document, parse_document
from counterfoil.config.text import read_text


def read_found(path: Path) -> Document:
    text = read_text(path).text
    is_empty = jsonc.skip_blank(text, 0) == len(text)
    return Document({}, path) if is_empty else parse_document(text, path)


def server_names(path: Path) -> list[str]:
    document = read_found(path)
    return [name for name, _ in dialects.all_entries(document)] if document.data else []
