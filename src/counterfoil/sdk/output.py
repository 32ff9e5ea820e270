"""What a model is told of a call."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from counterfoil import rawjson
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.presentation.results import NO_REASON, NO_TEXT, is_error, text_for_model

# Providers refuse a whole request for one image of another type.
_SHOWN_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(frozen=True, kw_only=True, slots=True)
class ToolImage:
    mime_type: str
    data: bytes = field(repr=False)

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()


@dataclass(frozen=True, kw_only=True, slots=True)
class ToolOutput:
    """Any outcome of a call, for a model to read."""

    text: str
    """Never empty. It names each block that is not text, so it can stand alone."""
    images: tuple[ToolImage, ...] = ()
    data: Any = None
    """The structured content of the tool's own reply, as JSON values."""

    def __str__(self) -> str:
        return self.text


def output_of(answer: Answer) -> ToolOutput:
    """The tool may have run, so no shape of reply may make this fail."""
    text = rawjson.whole_characters(text_for_model(answer))
    silence, body = NO_REASON if is_error(answer) else NO_TEXT, _body_of(answer)
    images = tuple(_images_in(body.get("content")))
    return ToolOutput(text=text or silence, images=images, data=body.get("structuredContent"))


def _body_of(answer: Answer) -> dict[str, Any]:
    if answer.reply is None or answer.verdict not in (Verdict.REPLY, Verdict.REPLAYED):
        return {}
    body = rawjson.loads(answer.reply.body)
    return body if isinstance(body, dict) else {}


def _images_in(blocks: object) -> Iterator[ToolImage]:
    for block in blocks if isinstance(blocks, list) else ():
        match block:
            case {"type": "image", "mimeType": kind, "data": str(data)} if kind in _SHOWN_TYPES:
                with suppress(ValueError):
                    if decoded := base64.b64decode(data):
                        yield ToolImage(mime_type=kind, data=decoded)
