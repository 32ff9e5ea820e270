"""What a `git push` would change, and whether its remote shows that it did.

This runs outside the client's sandbox, in a repository whose config a model may have written. So in
the repository it only reads, and it asks the remote from outside, by the user's own config alone.
"""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp.redaction import scrub

# They change neither which refs are pushed, nor where to.
_PLAIN_OPTION = re.compile(
    r"-[ufqv46]+|--(set-upstream|force|force-with-lease(=.*)?|force-if-includes|quiet|verbose"
    r"|(no-)?(verify|progress|atomic)|porcelain)"
)
_DELETE = ("-d", "--delete")
_BRANCHES, _TAGS = "refs/heads/", "refs/tags/"
# The options that push every ref of a kind.
_WHOLE = {
    "--all": (_BRANCHES,),
    "--branches": (_BRANCHES,),
    "--tags": (_TAGS,),
    "--mirror": (_BRANCHES, _TAGS),
}
_REFS_SHOWN = 5
_PROTOCOLS = "file:git:http:https:ssh"
_GIT_TIMEOUT_S = 9.0


class _Push(NamedTuple):
    url: str
    wanted: dict[str, str]
    """By the remote's ref, its object afterwards. Empty for one that is deleted."""
    tracked: dict[str, str]
    """What the repository last knew of those refs."""


async def describe_push(words: list[str], directory: str, follows_new_work: bool) -> dict[str, Any]:
    """Arguments for its operation. The same words after a new commit are another push."""
    try:
        push = await _resolve(words, directory)
    except SourceError:
        with suppress(SourceError):
            head = await _git(directory, "rev-parse", "HEAD")
            return {"pushes": {"HEAD": head}, "follows_new_work": follows_new_work}
        return {}
    return {
        "words": None,  # `git push` and `git push origin main` may be the same push.
        "remote": scrub(push.url),
        "pushes": push.wanted,
        "tracked": push.tracked,
        "resolve": [scrub(word) for word in words],
        "follows_new_work": follows_new_work,
    }


async def find_push(arguments: Mapping[str, Any]) -> str | None:
    """What shows that it happened, or None if the remote is as it was. Raises if it is neither."""
    if "remote" not in arguments:
        raise SourceError("it is not known which refs this push would change")
    now, wanted = await _resolve(arguments["resolve"], arguments["directory"]), arguments["pushes"]
    if scrub(now.url) != arguments["remote"] or now.wanted.keys() != wanted.keys():
        raise SourceError("the repository's branch or remote has changed since")
    if arguments.get("follows_new_work"):  # As in `git commit && git push`.
        wanted = now.wanted
    root = Path(arguments["directory"]).anchor
    kinds = _kinds_pushed_whole(arguments["resolve"])
    asked = [*(f"{kind}*" for kind in kinds), *(ref for ref in wanted if not ref.startswith(kinds))]
    listed = _refs_in(
        await _git(root, "ls-remote", "--refs", "--", now.url, *asked, protocols=_PROTOCOLS)
    )
    there = {ref: listed.get(ref, "") for ref in wanted}
    if "--mirror" in arguments["resolve"]:  # It also deletes what only the remote has.
        there |= listed
        if there == wanted == arguments["tracked"]:
            raise SourceError("it is not known whether the remote had other refs before")
    if not all(wanted[ref] or arguments["tracked"][ref] for ref in wanted):
        raise SourceError("it deletes a ref that is not known to have been there")
    if there == arguments["tracked"]:
        return None
    if there != wanted:
        raise SourceError("the remote has changed, but not to what was pushed")
    shown = [
        f"the remote has {name[:12]} at {ref}" if name else f"the remote has no {ref}"
        for ref, name in there.items()
    ]
    more = len(shown) - _REFS_SHOWN
    return "; ".join(shown[:_REFS_SHOWN]) + (f"; and {more} more as pushed" if more > 0 else "")


def _kinds_pushed_whole(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(kind for word in words for kind in _WHOLE.get(word, ()))


def _refs_in(listing: str) -> dict[str, str]:
    return {ref: name for name, ref in map(str.split, listing.splitlines())}


async def _resolve(words: Sequence[str], directory: str) -> _Push:
    """Raises `SourceError` for a push that is not plain, such as one with `--prune`."""
    before, after = words[1 : words.index("push")], words[words.index("push") + 1 :]
    if len(before) == 2 and before[0] == "-C":
        directory, before = str(Path(directory, before[1])), []
    options = [word for word in after if word.startswith("-")]
    if before or not all(map(_PLAIN_OPTION.fullmatch, set(options) - {*_DELETE, *_WHOLE})):
        raise SourceError("this push has options whose effect is not known")
    entries = (await _git(directory, "config", "--list", "-z")).split("\0")
    config = {name: value for name, _, value in (entry.partition("\n") for entry in entries)}
    branch = (await _git(directory, "branch", "--show-current")) or "HEAD"
    settings = (f"branch.{branch}.pushremote", "remote.pushdefault", f"branch.{branch}.remote")
    usual = next((config[name] for name in settings if name in config), "origin")
    remote, *refspecs = [word for word in after if word not in options] or [usual]
    url = remote
    if f"remote.{remote}.url" in config:
        url = await _git(directory, "remote", "get-url", "--push", "--all", remote)
    is_mapped = config.keys() & {f"remote.{remote}.push", f"remote.{remote}.mirror"}
    if is_mapped or "\n" in url or config.get("push.default") in ("matching", "nothing"):
        raise SourceError("the repository's config decides what this push changes")
    if ":" not in url:
        url = str(Path(await _git(directory, "rev-parse", "--show-toplevel"), url))
    kinds = _kinds_pushed_whole(options)
    listing = ("for-each-ref", "--format=%(objectname) %(refname)")
    wanted = _refs_in(await _git(directory, *listing, *kinds)) if kinds else {}
    for refspec in refspecs or ([] if kinds else ["HEAD"]):
        refspec = f":{refspec}" if set(options) & {*_DELETE} else refspec.removeprefix("+")
        ref, name = await _target(refspec, directory, config)
        wanted[ref] = name
    if not wanted:
        raise SourceError("this push names no ref")
    tracking = f"refs/remotes/{remote}/"
    known = _refs_in(await _git(directory, *listing, tracking))
    tracked = {ref: known.get(ref.replace(_BRANCHES, tracking, 1), "") for ref in wanted}
    return _Push(url, wanted, tracked)


async def _target(refspec: str, directory: str, config: Mapping[str, str]) -> tuple[str, str]:
    """The remote's ref, and its object afterwards."""
    source, _, ref = refspec.partition(":")
    if not source:
        return ref if ref.startswith("refs/") else f"refs/heads/{ref}", ""
    name = await _object(directory, source)
    full = await _git(directory, "rev-parse", "--symbolic-full-name", source)
    if not ref and config.get("push.default") in ("upstream", "tracking"):
        ref = config.get(f"branch.{full.removeprefix('refs/heads/')}.merge", "")
    if ref and not ref.startswith("refs/"):
        ref = f"refs/{'tags' if full.startswith('refs/tags/') else 'heads'}/{ref}"
    if not (ref or full).startswith("refs/"):
        raise SourceError("this push names no ref")
    return ref or full, name


async def _object(directory: str, revision: str) -> str:
    return await _git(directory, "rev-parse", "--verify", "--end-of-options", revision)


async def _git(directory: str, *arguments: str, protocols: str = "none") -> str:
    quiet = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "GIT_NO_LAZY_FETCH": "1"}
    try:
        process = await asyncio.create_subprocess_exec(
            "git",
            *arguments,
            cwd=directory,
            env={**os.environ, **quiet, "GIT_ALLOW_PROTOCOL": protocols},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,  # With no terminal, ssh cannot ask for a password.
        )
    except (OSError, ValueError):
        raise SourceError("git cannot be started in the command's directory") from None
    try:
        with suppress(TimeoutError):
            output, _ = await asyncio.wait_for(process.communicate(), _GIT_TIMEOUT_S)
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode != 0:
        raise SourceError(f"git {arguments[0]} failed")
    return output.decode(errors="replace").strip()
