"""Turns an `Answer` into what goes to a model: an MCP reply, or plain text."""

from counterfoil import rawjson
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.answers import Answer, Verdict, reply_text
from counterfoil.protocols.mcp.names import OPERATION_META
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Reply

# Some providers refuse a tool result with no text, and a model may take it for a failure.
NO_TEXT = "Done. The tool returned nothing."
NO_REASON = "Failed: the tool answered with an error, and gave no reason."

_NO_OPERATION = b'{"id":null,"outcome":"not_executed","replayed":false}'
_NO_CLAIM = b'{"id":null,"outcome":null,"replayed":false}'
_OWN_META = b',"_meta":{%b:' % rawjson.dumps(OPERATION_META)


def mcp_reply(answer: Answer) -> tuple[bool, bytes]:
    """Whether it is a JSON-RPC error, and the error object or the result as JSON."""
    reply = _own_reply(answer)
    if reply is None or (reply.kind == "rpc_error" and answer.replayed):
        content = [{"type": "text", "text": text_for_model(answer)}]
        meta = {OPERATION_META: Raw(_operation_meta(answer))}
        return False, rawjson.dumps(
            {"content": content, "isError": is_error(answer), "_meta": meta}
        )
    if reply.kind == "rpc_error":
        return True, reply.body
    if answer.operation is None:
        return False, reply.body
    body = reply.body
    if answer.text and answer.verdict is not Verdict.NOT_EXECUTED:
        body = with_text(body, answer.text, leading=answer.replayed)
    return False, _with_meta(body, _operation_meta(answer))


def with_operation(result: bytes, operation: Operation) -> bytes:
    """A tool's result that reaches its caller by another way than a call, as a task's does."""
    return _with_meta(result, _operation_meta(Answer(Verdict.REPLY, operation)))


def text_for_model(answer: Answer) -> str:
    if answer.reply is None or answer.verdict not in (Verdict.REPLY, Verdict.REPLAYED):
        return answer.text
    parts = [reply_text(answer.reply), answer.text]
    return "\n\n".join(filter(None, reversed(parts) if answer.replayed else parts))


def is_error(answer: Answer) -> bool:
    """Clients check a successful result against the output schema, which our words cannot meet."""
    if (reply := _own_reply(answer)) is not None:
        return reply.is_error
    executed = answer.operation is not None and answer.operation.outcome is Outcome.EXECUTED
    return not (answer.verdict is Verdict.SETTLED and executed) or answer.has_output_schema


def _own_reply(answer: Answer) -> Reply | None:
    """The server's reply if it is the answer. A refusal, as of an unknown tool, passes as it is."""
    if answer.verdict in (Verdict.REPLY, Verdict.REPLAYED, Verdict.REFUSED):
        return answer.reply
    if answer.verdict is Verdict.NOT_EXECUTED and answer.operation and not answer.operation.exposed:
        return answer.reply
    return None


def _operation_meta(answer: Answer) -> bytes:
    operation = answer.operation
    if operation is None or answer.verdict is Verdict.KEY_CONFLICT:
        return _NO_CLAIM if answer.claims_nothing else _NO_OPERATION
    replayed = "true" if answer.replayed else "false"
    flags = replayed if answer.recorded else f'{replayed},"recorded":false'
    return f'{{"id":"{operation.id}","outcome":"{operation.outcome}","replayed":{flags}}}'.encode()


def _with_meta(body: bytes, operation: bytes) -> bytes:
    if body[:2] == b'{"' and body[-1:] == b"}" and b'"_meta"' not in body:
        return b"".join((memoryview(body)[:-1], _OWN_META, operation, b"}}"))
    try:
        members = rawjson.members(body)
    except ValueError:
        return body
    theirs = bytes(members.get("_meta", b""))
    meta = rawjson.members(theirs) if theirs[:1] == b"{" else {}
    return rawjson.dumps({**members, "_meta": {**meta, OPERATION_META: Raw(operation)}})


def with_text(body: bytes, text: str, *, leading: bool) -> bytes:
    try:
        members = rawjson.members(body)
        theirs = rawjson.elements(members.get("content", b"[]"))
    except ValueError:
        return body
    ours = Raw(rawjson.dumps({"type": "text", "text": text}))
    return rawjson.dumps({**members, "content": [ours, *theirs] if leading else [*theirs, ours]})
