from benchmarks.servers.pairs.mail import Mail
from benchmarks.servers.trials import Fault
from tests.servers.stories import (
    ALWAYS_SETTLED,
    EXECUTED,
    FAILED,
    NOT_EXECUTED,
    ONLY_FOUND,
    UNCONFIRMED,
    answered,
    each_tool,
    reply_lost,
    request_lost,
    suite,
    under,
)


def same_subject_other_body(mail, arguments):
    mail.append("Sent", arguments["subject"], "Another matter.")


def delete_first(mail, arguments):
    mail.imap.select(arguments["source_mailbox"])
    mail.imap.store("1", "+FLAGS", "\\Deleted")
    mail.imap.expunge()


def fill(mail, arguments):
    for number in range(60):
        mail.append(arguments["mailbox"], f"No. {number}")


STORIES = {
    **each_tool(
        {
            **dict.fromkeys(("send_email", "forward_email"), ONLY_FOUND),
            **dict.fromkeys(("save_draft", "save_to_mailbox"), ONLY_FOUND),
            **dict.fromkeys(("create_mailbox", "move_emails"), ALWAYS_SETTLED),
            **dict.fromkeys(("set_email_flags", "mark_emails_as_read"), ALWAYS_SETTLED),
            "delete_emails": (EXECUTED, UNCONFIRMED, NOT_EXECUTED),
        }
    ),
    **under("archive_emails", {Fault.STOP: EXECUTED}),
    **under(
        "send_email",
        {
            Fault.BACKEND_REQUEST_LOST: UNCONFIRMED,
            Fault.BACKEND_REPLY_LOST: UNCONFIRMED,
            Fault.STOP: EXECUTED,
            Fault.KILL: EXECUTED,
        },
    ),
    **under("save_to_mailbox", {Fault.BACKEND_REPLY_LOST: EXECUTED}),
    "an awkward subject and address": reply_lost(
        "send_email",
        EXECUTED,
        {"subject": 'Größe "XL" 🖨 ' + "long " * 20, "recipients": ["Bob <Bob@example.com>"]},
    ),
    "a subject with quotes": reply_lost("save_draft", EXECUTED, {"subject": 'a "b" \\c (d) *'}),
    "another mail in the thread": request_lost(
        "send_email", UNCONFIRMED, meanwhile=same_subject_other_body
    ),
    "a message is deleted, not moved": request_lost(
        "move_emails", UNCONFIRMED, meanwhile=delete_first
    ),
    "a message beyond the page": request_lost("delete_emails", UNCONFIRMED, before=fill),
    "a message on a full page": reply_lost(
        "delete_emails", EXECUTED, {"email_ids": ["61"]}, before=fill
    ),
    "a forbidden recipient": answered("send_email", FAILED, {"recipients": ["eve@example.com"]}),
    "an unknown account": answered("save_draft", FAILED, {"account_name": "timeout"}),
    "a refusal with no isError": answered("move_emails", FAILED, {"destination_mailbox": "none"}),
    "a plain success": answered("send_email", EXECUTED, {"subject": "Email delivery [unknown: x]"}),
}

TestMail = suite(Mail, STORIES)
