"""Which commands are recorded: those of `commands.txt`, and of the user's file of that name.

It imports nothing that is slow: see `glance.py`.
"""

import os

from counterfoil.errors import CounterfoilError

_SHIPPED = os.path.join(os.path.dirname(__file__), "commands.txt")
_QUOTING = str.maketrans("", "", "\"'\\")
_OPERATORS = str.maketrans(dict.fromkeys("`();|&<>", " "))


class Listed:
    def __init__(self) -> None:
        self.words: list[str] = []
        """The program and its subcommands."""
        self.only_if: list[str] = []
        self.unless: list[str] = []

    @property
    def name(self) -> str:
        return " ".join(self.words)

    def may_be_in(self, line: str) -> bool:
        """A quick test that needs no parser. It never misses a command that `matches`."""
        if not all(word in line for word in self.words):
            return False
        return not self.only_if or _has_any(line.translate(_OPERATORS).split(), self.only_if)

    def matches(self, words: list[str]) -> bool:
        if program_of(words[0]) != self.words[0] or _has_any(words, [*self.unless, "--help"]):
            return False
        wanted, before = self.words[1:], ""
        for word in words[1:]:
            if wanted and word == wanted[0]:
                wanted = wanted[1:]
            # What follows an option may be its value, as in `git -C app push`.
            elif wanted and word[:1] != "-" and (before[:1] != "-" or "=" in before):
                return False
            before = word
        return not wanted and (not self.only_if or _has_any(words, self.only_if))


def program_of(word: str) -> str:
    return word.rpartition("/")[2].removesuffix(".exe")


def users_file() -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(folder, "counterfoil", "commands.txt")


def candidates(line: str) -> list[Listed]:
    """The entries that a command of this line may match."""
    plain = line.translate(_QUOTING)
    return [entry for entry in read_list() if entry.may_be_in(plain)]


def read_list() -> list[Listed]:
    """A user's line replaces the shipped one for the same command."""
    entries: dict[str, Listed] = {}
    for path in filter(os.path.exists, (_SHIPPED, users_file())):
        try:
            with open(path, encoding="utf-8-sig") as file:
                lines = [line.partition("#")[0].split() for line in file]
        except UnicodeDecodeError:
            raise CounterfoilError(f"{path} is not UTF-8 text. Save it as UTF-8") from None
        for number, words in enumerate(lines, start=1):
            if words[:1] == ["not"]:
                entries.pop(" ".join(words[1:]), None)
            elif words:
                entry = _entry(words, f"{path}:{number}")
                entries[entry.name] = entry
    return list(entries.values())


def _entry(words: list[str], place: str) -> Listed:
    entry = Listed()
    part = entry.words
    for word in words:
        if word == "if" or word == "unless":
            part = entry.only_if if word == "if" else entry.unless
        else:
            part.append(word)
    if not entry.words or any(word[0] == "-" for word in entry.words):
        raise CounterfoilError(f"{place}: write the command first, and options after 'if'")
    entry.words[0] = program_of(entry.words[0])
    return entry


def _has_any(words: list[str], options: list[str]) -> bool:
    pairs = zip(words, [*words[1:], ""], strict=True)
    return any(_is(option, word, after) for word, after in pairs for option in options)


def _is_named(word: str, name: str) -> bool:
    return word.startswith(name[:-1]) if name[-1] == "*" else word == name


def _is(option: str, word: str, after: str) -> bool:
    """`-X=POST` stands for `-X POST`, `-XPOST` and `-sX post` too."""
    if option[0] != "-":
        return _is_named(word, option)
    name, _, value = option.partition("=")
    if len(name) == 2 and word[:1] == "-" and word[:2] != "--":
        letters, found, given = word[1:].partition(name[1])
        # After any other letter may come its own value: the T of `-XGET` is no option.
        if not found or letters.strip("fiksSLv"):
            return False
    else:
        written, _, given = word.partition("=")
        if not _is_named(written, name):
            return False
        if not value and given in ("false", "none"):
            return False
    return not value or (given.lstrip("=") or after).lower() == value.lower()
