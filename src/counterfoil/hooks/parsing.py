"""Finds the listed commands in a command line, by bash's grammar. Nothing is run or expanded."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from counterfoil.hooks.listed import Listed, program_of

# Each runs the command that follows its own options. True if the exit code is then that command's.
_WRAPPERS = {
    **dict.fromkeys(("command", "doas", "env", "exec", "nice", "nohup", "npx", "stdbuf"), True),
    **dict.fromkeys(("sudo", "time", "timeout", "uvx"), True),
    **dict.fromkeys(("setsid", "xargs"), False),
}
_SHELLS = ("bash", "dash", "sh", "zsh")
# After one of these, `git push` sends other work than it would have before the line.
_MOVING_REFS = {
    *("am", "branch", "checkout", "cherry-pick", "commit", "merge", "pull", "rebase", "reset"),
    *("revert", "switch", "tag", "version"),
}
_SEQUENCES = ("program", "subshell", "compound_statement", "command_substitution")
_PARSER = Parser(Language(tree_sitter_bash.language()))


class Command(NamedTuple):
    name: str
    """Its entry in the list, such as `git push`."""
    words: list[str]
    variables: list[str]
    """The assignments before it."""
    directory: str
    input: str
    """The text of what is piped or redirected into it."""
    sets_exit_code: bool
    """If the line exits with 0, so did this command. Not so before `|`, `;` or `||`."""
    is_last: bool
    """No command after `&&` can be the one that failed."""
    in_background: bool
    follows_new_work: bool
    """An earlier command of the line may make a commit, or move to another."""


class _Place(NamedTuple):
    sets_exit_code: bool = True
    is_last: bool = True
    in_background: bool = False
    input: str = ""
    heredoc: str = ""

    def hidden(self, is_hidden: bool = True) -> "_Place":
        return self._replace(sets_exit_code=False) if is_hidden else self


def listed_commands(line: str, directory: str, entries: Sequence[Listed]) -> list[Command]:
    finder = _Finder(directory, entries)
    finder.read(line, _Place())
    return finder.found


class _Finder:
    def __init__(self, directory: str, entries: Sequence[Listed]) -> None:
        self.found: list[Command] = []
        self._entries, self._directory = entries, directory
        self._follows_new_work = False

    def read(self, line: str, place: _Place) -> None:
        root = _PARSER.parse(line.encode(errors="replace")).root_node
        self._visit(root, place.hidden(root.has_error))

    def _visit(self, node: Node, place: _Place) -> None:
        parts = [child for child in node.named_children if child.type != "comment"]
        if node.type == "command":
            self._command(node, place)
        elif node.type in _SEQUENCES:
            directory = self._directory
            for at, part in enumerate(parts):
                is_left = part.next_sibling is not None and part.next_sibling.type == "&"
                if is_left and not any(_text(each) == "wait" for each in parts[at:]):
                    self._visit(part, place.hidden()._replace(in_background=True))
                else:
                    self._visit(part, place.hidden(part != parts[-1]))
            if node.type != "compound_statement":
                self._directory = directory
        elif node.type == "pipeline":
            for part in parts:
                self._visit(part, place.hidden(part != parts[-1]))
                place = place._replace(input=place.input + _text(part))
        elif node.type == "redirected_statement":
            self._redirected(parts, place)
        else:
            passes_on = node.type in ("list", "variable_assignment", "heredoc_redirect")
            for part in parts:
                within = place._replace(is_last=place.is_last and part == parts[-1])
                self._visit(part, within.hidden(not passes_on or _has(node, "||")))

    def _redirected(self, parts: list[Node], place: _Place) -> None:
        """The grammar puts the rest of a line that has `<<EOF` inside that redirection."""
        body, *redirections = parts
        given = "".join(map(_input_of, redirections))
        place = place._replace(input=place.input + given)
        goes_on = any(_has(each, "pipeline") or _has(each, "||") for each in redirections)
        is_last = place.is_last and not any(_has(each, "&&") for each in redirections)
        self._visit(body, place.hidden(goes_on)._replace(is_last=is_last, heredoc=given))
        for redirection in redirections:
            self._visit(redirection, place)

    def _command(self, node: Node, place: _Place) -> None:
        for child in node.named_children:
            self._visit(child, place.hidden()._replace(input="", heredoc=""))
        named = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = [_value(each) for each in named]
        variables = [_text(each) for each in node.children if each.type == "variable_assignment"]
        given = "".join(map(_input_of, node.children_by_field_name("redirect")))
        if words[:1] in (["cd"], ["pushd"]):
            target = next((word for word in words[1:] if word not in ("--", "-L", "-P")), "~")
            self._directory = os.path.join(self._directory, os.path.expanduser(target))
        elif words:
            self._run(words, variables, place._replace(input=place.input + given))
            self._follows_new_work |= not _MOVING_REFS.isdisjoint(words[1:])

    def _run(self, words: list[str], variables: list[str], place: _Place) -> None:
        program = program_of(words[0])
        entry = next((each for each in self._entries if each.matches(words)), None)
        if entry is not None:
            self.found.append(
                Command(
                    entry.name,
                    words,
                    variables,
                    os.path.normpath(self._directory),
                    place.input,
                    place.sets_exit_code,
                    place.is_last,
                    place.in_background,
                    self._follows_new_work,
                )
            )
        elif program == "eval":
            self.read(" ".join(words[1:]), place)
        elif program in _SHELLS:
            pairs = pairwise(words)
            scripts = [script for option, script in pairs if re.fullmatch("-[a-z]*c[a-z]*", option)]
            if scripts:
                self.read(scripts[0], place._replace(heredoc=""))
            elif "-s" in words or all(word[:1] == "-" for word in words[1:]):
                self.read(place.heredoc, place._replace(input="", heredoc=""))
        elif program in _WRAPPERS:
            programs = {*_WRAPPERS, *_SHELLS, *(each.words[0] for each in self._entries)}
            at = next((n for n in range(1, len(words)) if program_of(words[n]) in programs), 0)
            if at and all(map(_may_be_of_wrapper, words[1:at], words)):
                assigned = [word for word in words[1:at] if re.match(r"\w+=", word)]
                self._run(words[at:], variables + assigned, place.hidden(not _WRAPPERS[program]))


def _may_be_of_wrapper(word: str, before: str) -> bool:
    """An option, its value, an assignment or a duration. So not the `echo` of `sudo echo git`."""
    return before[:1] == "-" or re.match(r"-|\w+=|[\d.$]", word) is not None


def _has(node: Node, kind: str) -> bool:
    return any(child.type == kind for child in node.children)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _input_of(redirection: Node) -> str:
    if redirection.type == "heredoc_redirect":
        return "".join(_text(each) for each in redirection.children if each.type == "heredoc_body")
    return _text(redirection) if _text(redirection).startswith("<") else ""


def _value(node: Node) -> str:
    """A word without its quotes. An expansion stays as it is written."""
    if node.type in ("command_name", "concatenation"):
        return "".join(map(_value, node.children))
    if node.type == "string":
        return re.sub(r'\\(["\\$`])', r"\1", _text(node)[1:-1])
    if node.type in ("word", "raw_string"):
        return "".join(shlex.split(_text(node)))
    return _text(node)
