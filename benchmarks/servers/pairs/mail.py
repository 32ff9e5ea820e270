"""Dovecot and aiosmtpd, through `mcp-email-server`."""

import email.policy
import grp
import imaplib
import os
import pwd
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.servers.pair import PYTHON_BIN, UNPRIVILEGED, Case, Pair, free_port

ACCOUNT = {"account_name": "work"}

_IMAP_WRITE = rb" (APPEND|CREATE|UID (MOVE|EXPUNGE)) | UID STORE \S+ \S+ \((?!\\Deleted)"
_SMTP_WRITE = rb"\r\n\.\r\n\Z"

_DOVECOT = """\
base_dir = {home}/run
state_dir = {home}/state
log_path = /dev/stderr
protocols = imap
listen = 127.0.0.1
ssl = no
default_internal_user = {user}
default_login_user = {user}
default_internal_group = {group}
mail_location = maildir:{home}/mail
mail_fsync = never
mail_max_userip_connections = 0
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={home}
}}
service anvil {{
  chroot =
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {port}
  }}
}}
namespace inbox {{
  inbox = yes
{mailboxes}
}}
"""
_MAILBOX = "  mailbox {0} {{\n    auto = create\n    special_use = \\{0}\n  }}"


class Mail(Pair):
    title = "mail"
    recipe = "email"
    programs = (Path("/usr/sbin/dovecot"), PYTHON_BIN / "mcp-email-server")
    slow_to_notice = True
    tools = (
        *("send_email", "forward_email", "save_draft", "save_to_mailbox", "create_mailbox"),
        *("delete_emails", "move_emails", "archive_emails"),
        *("set_email_flags", "mark_emails_as_read"),
    )
    not_run: ClassVar = {
        "set_email_tags": "needs tags that the user has configured",
        "download_attachment": "is off by default",
        "email_command": "is off by default",
        "get_emails_content": "writes only with mark_as_read",
    }

    def start(self) -> None:
        imap_port, smtp_port = free_port(), free_port()
        user = UNPRIVILEGED or pwd.getpwuid(os.geteuid())
        settings = self.home / "dovecot.conf"
        settings.write_text(
            _DOVECOT.format(
                home=self.home,
                port=imap_port,
                user=user.pw_name,
                group=grp.getgrgid(user.pw_gid).gr_name,
                mailboxes="\n".join(map(_MAILBOX.format, ("Sent", "Drafts", "Archive"))),
            )
        )
        self.serve(self.programs[0], "-F", "-c", settings, port=imap_port, user=UNPRIVILEGED)
        self._delivered = self.home / "delivered"
        smtp = (PYTHON_BIN / "python", "-P", Path(__file__).with_name("smtp_server.py"))
        self.serve(*smtp, str(smtp_port), self._delivered, port=smtp_port)
        self.imap = self._cleanup.enter_context(imaplib.IMAP4("127.0.0.1", imap_port))
        self.imap.login("ada", "secret")

        self.relay = self.relay_to(imap_port, _IMAP_WRITE)
        self._smtp_relay = self.relay_to(smtp_port, _SMTP_WRITE)
        self.command = [self.programs[1], "stdio"]
        settings = {
            "ACCOUNT_NAME": ACCOUNT["account_name"],
            "EMAIL_ADDRESS": "ada@example.com",
            "USER_NAME": "ada",
            "PASSWORD": "secret",
            "ALLOWED_RECIPIENTS": "bob*@example.com",
        }
        for protocol, relay in (("IMAP", self.relay), ("SMTP", self._smtp_relay)):
            address = {"HOST": "127.0.0.1", "PORT": str(relay.port), "SSL": "false"}
            settings |= {f"{protocol}_{name}": value for name, value in address.items()}
        self.env = {f"MCP_EMAIL_SERVER_{name}": value for name, value in settings.items()}

    def append(self, mailbox: str, subject: str, body: str = "Hello") -> None:
        head = f"From: eve@example.com\r\nTo: bob@example.com\r\nSubject: {subject}\r\n"
        self.imap.append(mailbox, None, None, f"{head}\r\n{body}\r\n".encode())

    def search(self, mailbox: str, *criteria: str) -> int:
        self.imap.select(mailbox, readonly=True)
        return len(self.imap.search(None, *criteria)[1][0].split())

    def send_email(self) -> Case:
        return self._sent(self._letter())

    def forward_email(self) -> Case:
        letter = self._letter()
        del letter["subject"]
        return self._sent({**letter, "source_mailbox": self._mailbox(), "email_id": "1"})

    def save_draft(self) -> Case:
        letter = self._letter()
        return Case(letter, lambda: self.search("Drafts", "BODY", f'"{letter["body"]}"'))

    def save_to_mailbox(self) -> Case:
        mailbox = self._mailbox()
        return Case({**self._letter(), "mailbox": mailbox}, lambda: self.search(mailbox, "ALL"))

    def create_mailbox(self) -> Case:
        name = self.fresh("box")
        arguments = {**ACCOUNT, "mailbox": name}
        return Case(arguments, lambda: int(self.imap.list(pattern=name)[1] != [None]))

    def delete_emails(self) -> Case:
        return self._leaving("mailbox", "ALL")

    def move_emails(self) -> Case:
        return self._leaving("source_mailbox", "ALL", destination_mailbox=self._mailbox())

    def archive_emails(self) -> Case:
        return self._leaving("mailbox", "ALL")

    def set_email_flags(self) -> Case:
        return self._leaving("mailbox", "UNFLAGGED", operation="add", flags=["\\Flagged"])

    def mark_emails_as_read(self) -> Case:
        return self._leaving("mailbox", "UNSEEN")

    def _letter(self) -> dict[str, Any]:
        name = self.fresh("order")
        text = {"subject": f"About {name}", "body": f"We sent {name} today."}
        return {**ACCOUNT, "recipients": [f"bob+{name}@example.com"], **text}

    def _sent(self, arguments: dict[str, Any]) -> Case:
        body = arguments["body"]

        def count() -> int:
            return sum(body in _text_of(path) for path in self._delivered.glob("new/*"))

        return Case(arguments, count, relay=self._smtp_relay)

    def _mailbox(self) -> str:
        """A new mailbox with two messages."""
        name = self.fresh("box")
        self.imap.create(name)
        for subject in ("First", "Second"):
            self.append(name, subject)
        return name

    def _leaving(self, argument: str, criterion: str, **more: Any) -> Case:
        """A case whose effect is that a message no longer meets `criterion`."""
        mailbox = self._mailbox()
        arguments = {**ACCOUNT, argument: mailbox, "email_ids": ["1"], **more}
        return Case(arguments, lambda: -self.search(mailbox, criterion))


def _text_of(path: Path) -> str:
    message = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
    return message.get_body().get_content()
