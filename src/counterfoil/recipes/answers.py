"""A server's reply, in the forms that recipes speak of."""

from functools import cached_property
from typing import Any

from counterfoil import rawjson


class ServerReply:
    """An MCP result, or with `rpc_error` a JSON-RPC error object."""

    def __init__(self, body: object, *, rpc_error: bool = False) -> None:
        self._body: dict[str, Any] = body if isinstance(body, dict) else {}
        self._rpc_error = rpc_error
        self.result = {} if rpc_error else self._body
        self.error = rpc_error or self._body.get("isError") is True
        self.code = self._body.get("code") if rpc_error else None

    @cached_property
    def text(self) -> str:
        if self._rpc_error:
            return str(self._body.get("message", ""))
        content = self.result.get("content")
        blocks = content if isinstance(content, list) else []
        texts = (block.get("text") for block in blocks if isinstance(block, dict))
        return "\n".join(text for text in texts if isinstance(text, str))

    @cached_property
    def data(self) -> Any:
        if self._rpc_error:
            return self._body.get("data")
        structured = self.result.get("structuredContent")
        return parse_json(self.text) if structured is None else structured


def parse_json(text: str) -> Any:
    """The value that a text spells, or None if it is not JSON."""
    try:
        return rawjson.loads(text.encode("utf-8", "replace"))
    except ValueError:
        return None
