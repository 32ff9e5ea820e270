"""Programs that share a ledger, and each have a function of one name."""

import shutil
import subprocess
import sys

import pytest

PROGRAM = """
import os, pathlib, sys
import counterfoil

SENT = pathlib.Path({sent!r})


def fence(key):
    with SENT.with_suffix(".lookups").open("a") as lookups:
        lookups.write(key)
    return SENT.exists()


@counterfoil.tool(fence=fence)
def send(to: str) -> str:
    with SENT.open("a") as sent:
        sent.write(to + "\\n")
    if "die" in sys.argv:
        os._exit(1)
    return {answer!r}


def main():
    options = {{"name": os.environ["NAME"]}} if os.environ.get("NAME") else {{}}
    with counterfoil.open_blocking(ledger={ledger!r}, functions=[send], **options) as tools:
        try:
            if "look" in sys.argv:
                print(tools.operations.lookup(tools.operations.list()[0]).outcome)
            else:
                print(tools.call("send", {{"to": "ann"}}, key="K").text)
        except counterfoil.CounterfoilError as error:
            print(type(error).__name__, error)


if __name__ == "__main__":
    main()
"""


class Program:
    def __init__(self, directory, name):
        self.file = directory / name / f"{name}.py"
        self.file.parent.mkdir()
        self.sent = directory / f"{name}.sent"
        ledger = str(directory / "ledger.db")
        self.file.write_text(PROGRAM.format(sent=str(self.sent), answer=name, ledger=ledger))

    def run(self, *words, name="", file=None):
        command = [sys.executable, file or self.file, *words]
        return subprocess.run(command, capture_output=True, text=True, env={"NAME": name}).stdout

    @property
    def effects(self):
        return len(self.sent.read_text().split()) if self.sent.exists() else 0


@pytest.fixture
def programs(tmp_path):
    return Program(tmp_path, "mailer"), Program(tmp_path, "texter")


def test_another_programs_function_does_not_get_the_result(programs):
    mailer, texter = programs
    assert mailer.run() == "mailer\n"
    refusal = texter.run()
    assert refusal.startswith("RefusedError")
    assert "name=" in refusal
    assert (mailer.effects, texter.effects) == (1, 0)


def test_different_names_never_meet_and_a_new_name_keeps_the_keys(programs):
    mailer, texter = programs
    mailer.run()
    said = [each.run(name=each.file.stem) for each in (mailer, texter, mailer, texter)]
    assert said == ["mailer\n", "texter\n"] * 2
    assert (mailer.effects, texter.effects) == (1, 1)


def test_a_program_keeps_its_keys_when_edited_imported_or_deployed_anew(programs, tmp_path):
    mailer, _ = programs
    mailer.run()
    mailer.file.write_text(mailer.file.read_text().replace("return 'mailer'", "return 'edited'"))
    worker = mailer.file.with_name("worker.py")
    worker.write_text("import mailer\nmailer.main()")
    assert (mailer.run(), mailer.run(file=worker)) == ("mailer\n", "mailer\n")
    deployed = shutil.copytree(mailer.file.parent, tmp_path / "release-2") / "mailer.py"
    assert (mailer.run(file=deployed), mailer.effects) == ("mailer\n", 1)


def test_only_its_own_program_looks_a_call_up(programs):
    mailer, texter = programs
    mailer.run("die")
    assert texter.run("look").startswith("OperationError")
    assert not texter.sent.with_suffix(".lookups").exists()
    assert (mailer.run("look"), mailer.effects) == ("executed\n", 1)


@pytest.mark.parametrize("loader", ["runpy.run_path(file)['main']()", "exec(open(file).read())"])
def test_programs_that_are_no_modules_are_told_apart(programs, loader):
    for program in programs:
        code = f"import runpy; file = {str(program.file)!r}; {loader}"
        said = subprocess.check_output([sys.executable, "-c", code], cwd=program.file.parent)
    assert said.startswith(b"RefusedError")
