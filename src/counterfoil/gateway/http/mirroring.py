"""Holds a modern request's headers to its body. A proxy in front may have trusted the headers."""

from decimal import Decimal, InvalidOperation

from counterfoil.gateway.http.asgi import Request
from counterfoil.gateway.params import Members, value_of
from counterfoil.protocols.mcp import headers, names
from counterfoil.wire.messages import RpcError


def check_routing(request: Request, method: str, params: Members, meta: Members) -> None:
    _require(request, headers.VERSION, value_of(meta, names.PROTOCOL_VERSION))
    _require(request, headers.METHOD, method)
    member = headers.NAMED_BY.get(method)
    if member is not None and member in params:
        _require(request, headers.NAME, value_of(params, member))


def check_arguments(request: Request, mirrors: headers.Mirrors, params: Members) -> None:
    expected = headers.mirrored_values(mirrors, params.get("arguments"))
    for header in mirrors:
        if header not in expected:
            if header.lower().encode() in request.headers:
                raise _mismatch(header)
        elif not _is_same_number(_given(request, header), expected[header]):
            _require(request, header, expected[header])


def _given(request: Request, header: str) -> str | None:
    name = header.lower().encode()
    value = request.headers.get(name)
    lines = request.scope["headers"]
    if len(lines) != len(request.headers) and sum(key == name for key, _ in lines) > 1:
        raise RpcError(names.HEADER_MISMATCH, f"The header {header} is given more than once.")
    return None if value is None else headers.decode_value(value.decode("latin-1"))


def _require(request: Request, header: str, expected: object) -> None:
    given = _given(request, header)
    if given is None or given != expected:
        raise _mismatch(header)


def _is_same_number(given: str | None, expected: str) -> bool:
    """An integer may be written `42.0` on one side."""
    if given is None or given.removesuffix(".0") != expected.removesuffix(".0"):
        return False
    try:
        return Decimal(given).is_finite()
    except InvalidOperation:
        return False


def _mismatch(header: str) -> RpcError:
    return RpcError(
        names.HEADER_MISMATCH, f"The header {header} does not match the request's body."
    )
