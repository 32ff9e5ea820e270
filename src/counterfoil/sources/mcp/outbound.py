"""Shapes a request for the connection that carries it: its `_meta`, and its routing headers."""

from collections.abc import Callable, Mapping

from counterfoil import rawjson
from counterfoil.protocols.mcp import headers, requests
from counterfoil.sources.mcp.exchange import ServerExchange


def params_for_server(
    exchange: ServerExchange, modern_version: str | None, log_level: str | None
) -> dict[str, object]:
    """`modern_version` is None on a legacy connection. Raises ValueError for a bad `_meta`."""
    params = exchange.params
    meta = requests.meta_of(params)
    if "progressToken" in meta:
        exchange.progress_token = meta["progressToken"]
        meta["progressToken"] = exchange.request_id
    if modern_version is not None:
        params.pop("task", None)
        requests.stamp(meta, modern_version, exchange.caller.capabilities, log_level)
    else:
        requests.strip(meta)
    params.pop("_meta", None)
    return {**params, "_meta": meta} if meta else params


def routing_headers(
    exchange: ServerExchange, mirrors_of: Callable[[str], headers.Mirrors] | None
) -> Mapping[str, str]:
    name = exchange.params.get(headers.NAMED_BY.get(exchange.method, ""))
    if isinstance(name, rawjson.Raw):
        name = rawjson.loads(name)
    if not isinstance(name, str):
        return headers.routing_headers(exchange.method, None, {}, None)
    mirrors = mirrors_of(name) if mirrors_of and exchange.method == "tools/call" else {}
    return headers.routing_headers(exchange.method, name, mirrors, exchange.raw("arguments"))
