"""What a model is told of a call."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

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

    def __str__(self) -> str:
        return self.text


def output_of(answer: Answer) -> ToolOutput:
    """The tool may have run, so no shape of reply may make this fail."""
    # Half a character, as a JavaScript server may cut it, would fail every later model request.
    text = text_for_model(answer).encode(errors="replace").decode()
    silence = NO_REASON if is_error(answer) else NO_TEXT
    return ToolOutput(text=text or silence, images=tuple(_images_of(answer)))


def _images_of(answer: Answer) -> Iterator[ToolImage]:
    reply = answer.reply
    if reply is None or answer.verdict not in (Verdict.REPLY, Verdict.REPLAYED):
        return
    body = rawjson.loads(reply.body) if b'"image"' in reply.body else None
    blocks = body.get("content") if isinstance(body, dict) else None
    for block in blocks if isinstance(blocks, list) else ():
        match block:
            case {"type": "image", "mimeType": kind, "data": str(data)} if kind in _SHOWN_TYPES:
                with suppress(ValueError):
                    if decoded := base64.b64decode(data):
                        yield ToolImage(mime_type=kind, data=decoded)
