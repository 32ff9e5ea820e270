"""The reference servers whose backend is the disk: filesystem, memory and git."""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.servers.pair import REFERENCE_BIN, Case, Pair


class Filesystem(Pair):
    title = "filesystem"
    recipe = "filesystem"
    programs = (REFERENCE_BIN / "mcp-server-filesystem",)
    tools = ("edit_file", "write_file", "move_file", "create_directory")

    def start(self) -> None:
        self.command = [self.programs[0], self.home]

    def write_file(self) -> Case:
        path = self._file("old\n")
        arguments = {"path": str(path), "content": "new\n"}
        return Case(arguments, lambda: int(path.read_bytes() != b"old\n"))

    def edit_file(self) -> Case:
        path = self._file("# Jobs\n")
        edits = [{"oldText": "# Jobs", "newText": "# Jobs\n- print"}]
        return Case({"path": str(path), "edits": edits}, lambda: path.read_text().count("\n"))

    def move_file(self) -> Case:
        source = self._file("old\n")
        target = source.with_suffix(".moved")
        arguments = {"source": str(source), "destination": str(target)}
        return Case(arguments, lambda: int(not source.exists()))

    def create_directory(self) -> Case:
        path = self.home / self.fresh("folder") / "inner"
        return Case({"path": str(path)}, lambda: int(path.is_dir()))

    def _file(self, text: str) -> Path:
        path = self.home / self.fresh("file")
        path.write_text(text)
        return path


class Memory(Pair):
    title = "memory"
    recipe = "memory"
    one_at_a_time = True
    programs = (REFERENCE_BIN / "mcp-server-memory",)
    tools = (
        *("create_entities", "create_relations", "add_observations"),
        *("delete_entities", "delete_relations", "delete_observations"),
    )

    def start(self) -> None:
        self.file = self.home / "memory.jsonl"
        self.add(type="entity", name="Acme", entityType="company", observations=[])
        self.command = [self.programs[0]]
        self.env = {"MEMORY_FILE_PATH": str(self.file)}

    def add(self, **record: Any) -> None:
        with self.file.open("a") as graph:
            graph.write(f"\n{json.dumps(record)}")

    def create_entities(self) -> Case:
        name = self.fresh("person")
        entity = {"name": name, "entityType": "person", "observations": ["Likes tea"]}
        return self._change(name, {"entities": [entity]})

    def create_relations(self) -> Case:
        name = self._person()
        relation = {"from": name, "to": "Acme", "relationType": "owns"}
        return self._change(name, {"relations": [relation]})

    def add_observations(self) -> Case:
        name = self._person()
        added = {"entityName": name, "contents": ["Cycles", "Has a cat"]}
        return self._change(name, {"observations": [added]})

    def delete_entities(self) -> Case:
        name = self._person()
        return self._change(name, {"entityNames": [name]})

    def delete_relations(self) -> Case:
        name = self._person()
        relation = {"from": name, "to": "Acme", "relationType": "works_at"}
        return self._change(name, {"relations": [relation]})

    def delete_observations(self) -> Case:
        name = self._person()
        deletion = {"entityName": name, "observations": ["Likes tea"]}
        return self._change(name, {"deletions": [deletion]})

    def _person(self) -> str:
        name = self.fresh("person")
        self.add(type="entity", name=name, entityType="person", observations=["Likes tea"])
        self.add(type="relation", to="Acme", relationType="works_at", **{"from": name})
        return name

    def _change(self, name: str, arguments: dict[str, Any]) -> Case:
        def records() -> list[Any]:
            lines = self.file.read_text().split("\n")
            return [json.loads(line) for line in lines if f'"{name}"' in line]

        before = records()
        return Case(arguments, lambda: int(records() != before))


class Git(Pair):
    title = "git"
    recipe = "git"
    programs = (Path(sys.executable).with_name("mcp-server-git"),)
    tools = ("git_commit", "git_add", "git_reset", "git_create_branch", "git_checkout")

    def start(self) -> None:
        self.command = [self.programs[0]]

    def git(self, repo: str, *words: str) -> list[str]:
        return self.run("git", "-C", repo, *words).splitlines()

    def stage(self, repo: str) -> None:
        Path(repo, self.fresh("file")).write_text("text\n")
        self.git(repo, "add", ".")

    def git_commit(self) -> Case:
        repo = self._repository()
        self.stage(repo)
        return Case(
            {"repo_path": repo, "message": "Add a file\n\nIt was missing."},
            lambda: len(self.git(repo, "rev-list", "--all")),
            make_repeatable=lambda: self.stage(repo),
        )

    def git_add(self) -> Case:
        repo = self._repository()
        Path(repo, "notes.md").write_text("text\n")
        arguments = {"repo_path": repo, "files": ["notes.md"]}
        return Case(arguments, lambda: len(self.git(repo, "ls-files")))

    def git_reset(self) -> Case:
        repo = self._repository()
        self.stage(repo)
        return Case({"repo_path": repo}, lambda: -len(self.git(repo, "ls-files")))

    def git_create_branch(self) -> Case:
        repo = self._repository()
        arguments = {"repo_path": repo, "branch_name": "fix/printer"}
        return Case(arguments, lambda: len(self.git(repo, "branch")))

    def git_checkout(self) -> Case:
        repo = self._repository()
        self.git(repo, "branch", "topic")
        arguments = {"repo_path": repo, "branch_name": "topic"}
        return Case(arguments, lambda: int(self.git(repo, "branch", "--show-current") != ["main"]))

    def _repository(self) -> str:
        repo = str(self.home / self.fresh("repo"))
        self.run("git", "init", "--quiet", "--initial-branch=main", "--template=", repo)
        with Path(repo, ".git", "config").open("a") as config:
            config.write("[user]\nname = Ada\nemail = ada@example.com\n")
        self.git(repo, "commit", "--quiet", "--allow-empty", "--message", "Begin")
        return repo
