"""What a caller is told, in words for a model: the outcome first, then the id and the next step."""

import math
import re
from collections.abc import Sequence
from enum import StrEnum

import msgspec

from counterfoil import rawjson
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.lookups import seconds_to_settle
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Policy
from counterfoil.operations.repeats import warns_once
from counterfoil.sources.interface import Reply, SourceError

RESTARTED = (
    "Note: the server '{server}' was restarted before this call,"
    " so any state that it held from earlier calls is gone."
)
UNRECORDED = (
    "Note: the tool ran and this is its reply, but the reply is unrecorded because the ledger"
    " failed. Do not repeat the call. Operation {id}."
)

REDACTED = "Note: values shown as [redacted] were redacted when this reply was stored."
_IF_A_REPEAT = "If this repeats an earlier call, that one may still have taken effect."

# Enough of a lookup's result or a late error to act on, without flooding the model's context.
_MAX_QUOTED_CHARACTERS = 4000
# One agent framework sends the call again when it reads these words in an error.
_RESEND_TRIGGER = re.compile("session terminated", re.IGNORECASE)


class Verdict(StrEnum):
    """What kind of answer a caller gets."""

    REPLY = "reply"
    """The tool's own reply to this call: a result, an error, a question or a task."""
    REPLAYED = "replayed"
    """The reply to an earlier or concurrent call. The tool did not run again."""
    SETTLED = "settled"
    """The operation is `executed` or `failed`, and there is no reply to give."""
    NOT_EXECUTED = "not_executed"
    """Also a call that waits for approval: its operation is then `awaiting` it."""
    UNCONFIRMED = "unconfirmed"
    HELD = "held"
    """The call repeats an unconfirmed operation and was not sent."""
    RUNNING = "running"
    """The wait timed out, and the work goes on because the tool detaches."""
    KEY_CONFLICT = "key_conflict"
    REFUSED = "refused"
    """Nothing was recorded or sent: a failing ledger, a limit, or a call that makes no sense."""


class Answer(msgspec.Struct):
    """The engine's last word to one caller. `results.py` turns it into an MCP reply."""

    verdict: Verdict
    operation: Operation | None
    """None for `REFUSED`, and for the status tool's own reply."""
    reply: Reply | None = None
    """The tool's reply, a lookup's result (kind `lookup`), or a server's refusal."""
    text: str = ""
    """Our own words for the model, leading with the outcome. Empty when all went well."""
    replayed: bool = False
    """The operation was started by another call than this one."""
    cause: BaseException | None = None
    recorded: bool = True
    """False if the ledger could not store the reply."""
    has_output_schema: bool = False
    error: Reply | None = None
    """The tool's error, if a lookup has settled the call since."""
    claims_nothing: bool = False
    """Nothing was sent, but it may repeat a call that was. So no outcome is given."""

    def add_note(self, note: str) -> None:
        self.text = f"{self.text} {note}".lstrip()

    def mark_unrecorded(self, operation_id: str) -> None:
        self.recorded = False
        self.add_note(UNRECORDED.format(id=operation_id))


def refused(why: object, cause: BaseException | None = None) -> Answer:
    text = f"Not executed: nothing was sent. {_sentence(why)}"
    return Answer(Verdict.REFUSED, None, text=text, cause=cause)


def unjudged(why: BaseException | str) -> Answer:
    """A refusal before the ledger could say whether the call repeats another."""
    text = f"Not sent. {_sentence(why)} {_IF_A_REPEAT}"
    cause = why if isinstance(why, BaseException) else None
    return Answer(Verdict.REFUSED, None, text=text, cause=cause, claims_nothing=True)


def unsent(why: Exception | str) -> Answer:
    """For a limit, or for a ledger that shows no earlier call in this one's way."""
    return refused(f"{_sentence(why)} {_IF_A_REPEAT}", why if isinstance(why, Exception) else None)


def denied(operation: Operation) -> Answer:
    text = (
        f"Not executed: the access policy does not let {operation.principal} use"
        f" '{operation.tool}' on '{operation.server}'. Operation {operation.id}. Do not look for"
        f" another way. Tell the user, who can ask for access. {_IF_A_REPEAT}"
    )
    return Answer(Verdict.NOT_EXECUTED, operation, text=text)


def other_destination(earlier: Operation, question: str) -> Answer:
    text = (
        f"Not sent: this call repeats operation {earlier.id}, which may have gone to another"
        f" destination. {question}"
    )
    return Answer(Verdict.REFUSED, None, text=text, claims_nothing=True)


def destination_question(earlier: Operation, changed: Sequence[str], *, is_function: bool) -> str:
    command = f"counterfoil ops destination {earlier.id} --as"
    text = (
        f"What has changed of '{earlier.server}': {', '.join(changed)}. Only a person can say"
        f" whether it is still the same place, with `{command} same` or `{command} new`."
    )
    names = " A program that gives `counterfoil.open` a name= of its own is never asked."
    return text + names * is_function


def invalid(message: str) -> Answer:
    """A request that MCP answers with "invalid params" rather than with a tool result."""
    error = Reply("rpc_error", rawjson.dumps({"code": -32602, "message": message}))
    return Answer(Verdict.REFUSED, None, error, f"Not executed: {message}")


def key_conflict(earlier: Operation) -> Answer:
    text = (
        f"Not executed: this key was already used for a different call, operation {earlier.id}."
        " Send that call's tool and arguments to get its answer, or use a new key for a new call."
    )
    return Answer(Verdict.KEY_CONFLICT, earlier, text=text)


def replayed(
    operation: Operation, reply: Reply, policy: Policy, now: float, *, keyed: bool
) -> Answer:
    age_s = max(0.0, now - operation.outcome_at)
    if keyed:
        anew = "use a new key"
    elif policy.repeat_window is not None and age_s < policy.repeat_window:
        anew = f"use a new key, or {_after(policy.repeat_window - age_s)}"
    else:
        anew = "make the same call once more"
    lead = "Already failed" if operation.outcome is Outcome.FAILED else "Already executed"
    text = (
        f"{lead}: the tool did not run again. This is the answer to the identical call of"
        f" {span(age_s)} ago, operation {operation.id}. To run it anew, {anew}."
    )
    return Answer(Verdict.REPLAYED, operation, reply, text, replayed=True)


def held(operation: Operation, policy: Policy, now: float, reply: Reply | None = None) -> Answer:
    if operation.twice:
        return describe(operation, reply, repeat=True)
    age_s = max(0.0, now - operation.outcome_at)
    if warns_once(operation, policy) or age_s >= policy.hold:
        then = "If you are sure that it should run, make the same call once more."
    else:
        then = f"To run it anyway, {_after(policy.hold - age_s)}."
    if not operation.settled and (wait_s := seconds_to_settle(operation, policy, now)):
        then = f"{_when_to_repeat(wait_s)} {then}"
    text = (
        f"Unconfirmed: an identical call {span(age_s)} ago may or may not have taken effect, so"
        f" this one was held and the tool did not run again. Operation {operation.id}."
        f" Do not reword the call to get around this. Check whether it took effect, or ask the"
        f" user. {then}"
    )
    return Answer(Verdict.HELD, operation, reply, text, replayed=True)


def similar(earlier: Operation, found: Reply | None, now: float) -> Answer:
    """The call was not sent, because it looks like `earlier` in other words."""
    when = f"a similar call {span(max(0.0, now - earlier.created_at))} ago"
    again = "If this call is a different one, or should run anyway, make it once more."
    if earlier.outcome is Outcome.EXECUTED:
        what = f" Found: {_quoted(found)}" if found and found.kind == "lookup" else ""
        why = f"It was held back because {when} took effect, operation {earlier.id}."
        return refused(f"{why}{what} {again}")
    text = (
        f"Unconfirmed: {when} may or may not have taken effect, so this one was held and the tool"
        f" did not run. Operation {earlier.id}. Check whether that call took effect, or ask the"
        f" user. {again}"
    )
    return Answer(Verdict.HELD, earlier, text=text, replayed=True)


def beside_doubtful(reply: Reply, described: Answer, settles_in_s: float | None) -> Answer:
    """A reply that left the effect open is passed on as it came, with our words as its notice.

    Once a lookup has settled the call, an error would mislead, so our words quote it instead.
    """
    operation = described.operation
    if operation is None or not (operation.doubtful_error or reply.kind == "result"):
        return described
    if reply.is_error and operation.settled:
        described.error = reply
        described.add_note(f"The server had answered: {_quoted(reply)}")
        return described
    found = described.reply if described.reply is not reply else None
    notice = describe(operation, found, repeat=described.replayed, settles_in_s=settles_in_s).text
    verdict = Verdict.REPLAYED if described.replayed else Verdict.REPLY
    return Answer(verdict, operation, reply, notice, replayed=described.replayed)


def describe(
    operation: Operation,
    reply: Reply | None = None,
    cause: BaseException | None = None,
    *,
    repeat: bool = False,
    settles_in_s: float | None = None,
) -> Answer:
    """Say where an operation stands when its tool's own reply is not the answer."""
    verdict, lead, advice = _standing(operation, settles_in_s)
    parts = [lead]
    if cause is not None:
        parts.append(f"Cause: {_sentence(cause)}")
        # A page of the server's stderr would bury what was found.
        is_found = operation.reply == "lookup" and operation.settled
        if isinstance(cause, SourceError) and cause.hint and not is_found:
            parts.append(_sentence(cause.hint))
    # Once a lookup has settled it, an error such as "cancelled" would read as the evidence.
    outdated = operation.settled and operation.exposed and not operation.answered
    if reply is not None and (reply.kind == "lookup" or (reply.is_error and not outdated)):
        who = "The lookup returned" if reply.kind == "lookup" else "The server answered"
        if reply.kind == "lookup" and operation.way is not None:
            who = "Found" if operation.settled else "Only this part of it was found"
        parts.append(f"{who}: {_quoted(reply)}")
    if repeat and verdict is not Verdict.NOT_EXECUTED:
        parts.append("The tool did not run again.")
    parts += [f"Operation {operation.id}.", advice]
    text = _RESEND_TRIGGER.sub("session ended", " ".join(parts))
    return Answer(verdict, operation, reply, text, replayed=repeat, cause=cause)


def settled_earlier(
    operation: Operation, reply: Reply | None, policy: Policy, now: float, *, keyed: bool
) -> Answer:
    answer = describe(operation, reply, repeat=True)
    age_s = max(0.0, now - operation.outcome_at)
    if keyed:
        anew = "use a new key"
    elif operation.answered or warns_once(operation, policy) or age_s >= policy.hold:
        anew = "make the same call once more"
    else:
        anew = _after(policy.hold - age_s)
    answer.text += f" This has been known for {span(age_s)}. To run it anew, {anew}."
    return answer


def reply_text(reply: Reply) -> str:
    """A reply as plain text. Content that is not text is named, not quoted."""
    body = rawjson.loads(reply.body)
    if not isinstance(body, dict):
        return reply.body.decode(errors="replace")
    if reply.kind == "rpc_error":
        return str(body.get("message", "an error with no message"))
    content = body.get("content")
    texts = [_block_text(block) for block in content] if isinstance(content, list) else []
    if not texts and body.get("structuredContent") is not None:
        return rawjson.dumps(body["structuredContent"]).decode()
    return "\n".join(texts)


def _quoted(reply: Reply) -> str:
    words = reply_text(reply)[:_MAX_QUOTED_CHARACTERS]
    return _RESEND_TRIGGER.sub("session ended", _sentence(words or "nothing"))


def _block_text(block: object) -> str:
    if not isinstance(block, dict):
        return str(block)
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    if "text" in inner:
        return str(inner["text"])
    return f"[{block.get('type', 'content')}: {inner.get('uri') or inner.get('mimeType') or '?'}]"


def _standing(operation: Operation, settles_in_s: float | None) -> tuple[Verdict, str, str]:
    tool = f"'{operation.tool}'"
    if operation.twice:
        lead = f"Executed: {tool} took effect, and it was found more than once."
        return Verdict.SETTLED, lead, "Do not repeat it. Tell the user, who may remove a copy."
    if operation.contradicted:
        lead = f"Unconfirmed: the evidence on whether {tool} took effect contradicts itself."
        return Verdict.UNCONFIRMED, lead, "Do not repeat it. A person needs to resolve it."
    if operation.outcome is Outcome.EXECUTED:
        lead = f"Executed: {tool} took effect, although its own reply is not available."
        return Verdict.SETTLED, lead, "Do not repeat it."
    if operation.outcome is Outcome.FAILED:
        lead = f"Failed: {tool} answered with an error."
        return Verdict.SETTLED, lead, "That does not show whether it changed anything."
    if operation.outcome is Outcome.PENDING:
        lead = f"Pending: {tool} is still running, and may yet take effect."
        return Verdict.RUNNING, lead, "Check its status later. Do not start it another way."
    if operation.awaiting == "approval":
        lead = f"Not executed: {tool} needs a person's approval."
        if operation.not_approved_by is not None:
            lead += f" It must come from someone other than {operation.not_approved_by}."
        return Verdict.NOT_EXECUTED, lead, "Tell the user, and call again once they have given it."
    if operation.outcome is Outcome.NOT_EXECUTED:
        lead = f"Not executed: {tool} did not take effect."
        return Verdict.NOT_EXECUTED, lead, "Calling it again will not make a duplicate."
    if operation.effect in ("read", "idempotent"):
        return Verdict.UNCONFIRMED, f"Unconfirmed: {tool} gave no result.", "It is safe to repeat."
    lead = f"Unconfirmed: {tool} may or may not have taken effect."
    advice = "Do not repeat or reword it. Check whether it took effect, or ask the user."
    if settles_in_s is not None:
        advice = f"Do not repeat or reword it now. {_when_to_repeat(settles_in_s)}"
    return Verdict.UNCONFIRMED, lead, advice


def _when_to_repeat(wait_s: float) -> str:
    return (
        f"It is being looked up: the same call in {span(math.ceil(wait_s))} may get the answer,"
        " and runs if the lookup then shows that it did not take effect."
    )


def _after(wait_s: float) -> str:
    """It names no command, since a model that has a shell would run it."""
    release = "ask the user, who alone can release it"
    return release if wait_s == math.inf else f"wait {span(wait_s)} or {release}"


def span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {unit}"
    return "1 second" if round(seconds) == 1 else f"{round(seconds)} seconds"


def _sentence(words: object) -> str:
    text = str(words).strip() or type(words).__name__
    return text if text.endswith((".", "!", "?")) else f"{text}."
