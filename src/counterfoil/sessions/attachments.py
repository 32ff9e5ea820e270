"""Attachments to a message. A file is read once, so history does not change when the file does."""

import base64
import binascii
import mimetypes
from pathlib import Path
from typing import Any

from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError

Attachment = dict[str, Any]

# Providers take no larger image, and no model reads this much text.
MAX_ATTACHMENT_BYTES = 20 * 1024 * 1024


def embed(attachments: list[Attachment], directory: str | None) -> list[Attachment]:
    """Turn each attachment into a blob that holds its content. It reads files, so it blocks."""
    return [_embed(attachment, Path(directory or "")) for attachment in attachments]


def user_content(prompt: str, blobs: list[Attachment] | None) -> str | list[dict[str, Any]]:
    """The content of a chat message, given attachments from `embed`."""
    if not blobs:
        return prompt
    return [{"type": "text", "text": prompt}, *map(_as_part, blobs)]


def _as_part(blob: Attachment) -> dict[str, Any]:
    if blob["mimeType"].startswith("image/"):
        url = f"data:{blob['mimeType']};base64,{blob['data']}"
        return {"type": "image_url", "image_url": {"url": url}}
    text = base64.b64decode(blob["data"]).decode()
    return {"type": "text", "text": f"Attached, {blob['displayName']}:\n{text}"}


def _embed(attachment: Attachment, directory: Path) -> Attachment:
    name = str(attachment.get("displayName") or attachment.get("path") or "attachment")
    try:
        content, mime_type = _content(attachment, directory)
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise ValueError(f"it is over the limit of {MAX_ATTACHMENT_BYTES >> 20} MiB")
        if not mime_type.startswith("image/"):
            content = _text(content, attachment.get("lineRange")).encode()
    except (OSError, ValueError, binascii.Error) as error:
        raise RequestError(f"Cannot attach {name}: {error}", INVALID_PARAMS) from None
    data = base64.b64encode(content).decode()
    return {"type": "blob", "mimeType": mime_type, "data": data, "displayName": name}


def _content(attachment: Attachment, directory: Path) -> tuple[bytes, str]:
    match attachment:
        case {"type": "blob", "data": str(data), "mimeType": str(mime_type)}:
            return base64.b64decode(data), mime_type
        case {"type": "selection", "text": str(text)}:
            return text.encode(), "text/plain"
        case {"type": "file", "path": str(name)}:
            path = directory / name
            if not path.is_file():
                raise ValueError("there is no such file")
            with path.open("rb") as file:
                content = file.read(MAX_ATTACHMENT_BYTES + 1)
            return content, mimetypes.guess_type(name)[0] or "text/plain"
    raise ValueError("only a file (path), a blob (data, mimeType) or a selection (text) is served")


def _text(content: bytes, line_range: object) -> str:
    try:
        text = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    except UnicodeError:
        raise ValueError("it is neither an image nor Unicode text") from None
    match line_range:
        case {"start": int(first), "end": int(last)}:
            return "".join(text.splitlines(keepends=True)[max(first, 1) - 1 : last])
    return text
