"""JSON handled as bytes, so that what we relay arrives as it was sent.

msgspec does the work. It refuses some text that other peers accept (a lone surrogate escape, NaN,
a number beyond a double), so each function falls back to the standard library for that.
Every function raises ValueError for text that is not JSON or nests too deeply.
"""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec
from msgspec import Raw

__all__ = [
    "Raw",
    "as_utf8",
    "canonical",
    "dumps",
    "elements",
    "loads",
    "members",
    "whole_characters",
]

_REFUSED = (msgspec.DecodeError, msgspec.ValidationError, UnicodeError, RecursionError)
_SPACE = re.compile(r"[ \t\r\n]*")
_TOO_DEEP = "the JSON nests too deeply to be read"

MAX_SPELLED_ZEROS = 10_000_000
"""`canonical` writes 1e999 out in full, so a short text could otherwise become a huge one."""
_ORDINARY_ZEROS = 30

_decode = msgspec.json.Decoder().decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_elements = msgspec.json.Decoder(list[Raw]).decode
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_scan = json.JSONDecoder(parse_int=str, strict=False).raw_decode


def loads(data: bytes | Raw) -> Any:
    """Parse JSON into Python values."""
    try:
        return _decode(data)
    except _REFUSED:
        return _load_leniently(data)


def dumps(value: object) -> bytes:
    """Write compact JSON. A `Raw` inside the value is copied as it is."""
    try:
        return _encode(value)
    except UnicodeError:
        return _encode(_escape_surrogates(value))


def as_utf8(data: bytes) -> bytes:
    """The same text, with U+FFFD in place of each byte that is not UTF-8."""
    return data if data.isascii() else data.decode(errors="replace").encode()


def members(data: bytes | Raw) -> dict[str, Raw]:
    """Split a JSON object into its members without parsing their values."""
    try:
        return _decode_members(data)
    except _REFUSED:
        pieces = _split(data, "{", ":,", "}")
        names = [loads(name) for name in pieces[::2]]
        if len(pieces) % 2 or not all(isinstance(name, str) for name in names):
            raise ValueError("a JSON object needs a name and a value for each member") from None
        return dict(zip(names, pieces[1::2], strict=True))


def elements(data: bytes | Raw) -> list[Raw]:
    """Split a JSON array into its elements without parsing them."""
    try:
        return _decode_elements(data)
    except _REFUSED:
        return _split(data, "[", ",", "]")


def canonical(data: bytes | Raw) -> bytes:
    """One spelling for equal JSON: members sorted, `1.0` equal to `1`, no digit rounded away."""
    try:
        return _encode_sorted(_decode_exact(data))
    except _REFUSED:
        value = _load_leniently(data, parse_float=_within_budget(), parse_constant=_constant)
        return _encode(_escape_surrogates(value, sort=True))


def whole_characters(text: str) -> str:
    """Replace half a character, as JavaScript may cut one. No ledger or model provider takes it."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _constant(text: str) -> Raw:
    return Raw(text.encode())


def _within_budget() -> Callable[[str], int | Raw]:
    left = MAX_SPELLED_ZEROS

    def spend(zeros: int) -> None:
        nonlocal left
        left -= zeros
        if left < 0:
            raise ValueError(
                f"the exponents of its numbers add up to over the limit of {MAX_SPELLED_ZEROS:,}"
            )

    return lambda text: _exact_number(text, spend)


def _leave_to_fallback(zeros: int) -> None:
    raise ValueError("only the fallback keeps count of large exponents")


def _exact_number(text: str, spend: Callable[[int], None] = _leave_to_fallback) -> int | Raw:
    try:
        sign, digits, exponent = Decimal(text).as_tuple()
    except InvalidOperation:
        return _constant(text)
    significant = "".join(map(str, digits)).rstrip("0")
    if not significant:
        return 0
    power = int(exponent) + len(digits) - len(significant)
    minus = "-" if sign else ""
    if power >= 0 and len(significant) + power <= 1000:  # 1e999999999 must not be spelled out
        if power > _ORDINARY_ZEROS:
            spend(power)
        return _constant(minus + significant + "0" * power)
    return _constant(f"{minus}{significant}e{power}")


_decode_exact = msgspec.json.Decoder(float_hook=_exact_number).decode


def _text(data: bytes | Raw) -> str:
    return bytes(data).decode("utf-8", "surrogateescape")


def _load_leniently(data: bytes | Raw, **hooks: Any) -> Any:
    try:
        return json.loads(_text(data), strict=False, **hooks)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _escape_surrogates(value: object, *, sort: bool = False) -> object:
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeError:
            return Raw(json.dumps(value).encode())
    elif isinstance(value, dict):
        items = sorted(value.items()) if sort else value.items()
        pairs = (
            _encode(_escape_surrogates(str(name)))
            + b":"
            + _encode(_escape_surrogates(item, sort=sort))
            for name, item in items
        )
        return Raw(b"{" + b",".join(pairs) + b"}")
    elif isinstance(value, list | tuple):
        return [_escape_surrogates(item, sort=sort) for item in value]
    elif isinstance(value, msgspec.Struct):
        return _escape_surrogates(msgspec.to_builtins(value, builtin_types=(bytes,)))
    return value


def _split(data: bytes | Raw, opening: str, separators: str, closing: str) -> list[Raw]:
    text = _text(data).strip(" \t\r\n")
    if text[:1] != opening or text[-1:] != closing:
        raise ValueError(f"expected a JSON {'object' if opening == '{' else 'array'}")
    inside = text[1:-1].strip(" \t\r\n")
    try:
        return list(_pieces(inside, separators)) if inside else []
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _pieces(text: str, separators: str) -> Iterator[Raw]:
    def skip_space(position: int) -> int:
        space = _SPACE.match(text, position)
        return space.end() if space else position

    start = count = 0
    while True:
        end = _scan(text, start)[1]
        yield Raw(text[start:end].encode("utf-8", "surrogateescape"))
        end = skip_space(end)
        if end == len(text):
            return
        expected = separators[count % len(separators)]
        if text[end] != expected:
            raise ValueError(f"expected '{expected}' at character {end + 1} of the JSON")
        start, count = skip_space(end + 1), count + 1
