"""Gitea, through `gitea-mcp`."""

import base64
import http.client
import json
import shutil
from typing import Any

from benchmarks.servers.pair import BACKEND_BIN, PYTHON_BIN, UNPRIVILEGED, Case, Pair, free_port
from benchmarks.servers.relay import HTTP_WRITE
from counterfoil.testing.journal import wait_until

OWNER = "ada"

_SETTINGS = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea(Pair):
    title = "Gitea"
    recipe = "gitea"
    programs = (BACKEND_BIN / "gitea", PYTHON_BIN / "gitea-mcp")
    speaks_http = True
    tools = (
        *("create_issue", "update_issue", "add_comment", "create_branch", "commit_changes"),
        *("create_pr", "add_comment_on_pr", "merge_pr", "create_release"),
    )

    def start(self) -> None:
        self._port = free_port()
        # A copy, because the unprivileged user may not be able to reach the checkout.
        program = shutil.copy(self.programs[0], self.home)
        settings = self.home / "app.ini"
        settings.write_text(_SETTINGS.format(port=self._port))
        settings.chmod(0o666)
        gitea = (program, "--work-path", self.home, "--config", settings)
        self.run(*gitea, "migrate", user=UNPRIVILEGED)
        made = self.run(
            *(*gitea, "admin", "user", "create", "--username", OWNER, "--random-password"),
            *("--email", "ada@example.com", "--must-change-password=false"),
            *("--access-token", "--access-token-scopes", "all"),
            user=UNPRIVILEGED,
        )
        self._token = made.partition("Access token was successfully created...")[2].split()[0]
        self.serve(*gitea, "web", port=self._port, user=UNPRIVILEGED)
        self.relay = self.relay_to(self._port, HTTP_WRITE)
        self.command = [self.programs[1]]
        self.env = {
            "GITEA_URL": f"http://127.0.0.1:{self.relay.port}",
            "GITEA_TOKEN": self._token,
            "FASTMCP_CHECK_FOR_UPDATES": "off",
        }

    def api(self, method: str, path: str, **body: Any) -> Any:
        """Call Gitea itself. A path with no slash in front starts with a repository's name."""
        url = "/api/v1" + (path if path.startswith("/") else f"/repos/{OWNER}/{path}")
        headers = {"Authorization": f"token {self._token}", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request(method, url, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        if response.status >= 300:
            raise RuntimeError(f"{method} {url}: {response.status} {data!r}")
        return json.loads(data or "null")

    def commit(self, repo: str, path: str, text: str, **options: str) -> None:
        content = base64.b64encode(text.encode()).decode()
        self.api("POST", f"{repo}/contents/{path}", content=content, **options)

    def create_issue(self) -> Case:
        repo = self._repository()
        arguments = {"title": "Printer is on fire", "body": "Second floor."}
        return self._listed(repo, arguments, "issues?state=all")

    def update_issue(self) -> Case:
        repo = self._repository(issue=True)
        arguments = {"issue_number": 1, "title": "Printer is out", "state": "closed"}

        def changed() -> int:
            issue = self.api("GET", f"{repo}/issues/1")
            return int((issue["title"], issue["body"], issue["state"]) != ("First", "", "open"))

        return Case({"owner": OWNER, "repo": repo, **arguments}, changed)

    def add_comment(self) -> Case:
        arguments = {"issue_number": 1, "body": "On my way."}
        return self._listed(self._repository(issue=True), arguments, "issues/1/comments")

    def create_branch(self) -> Case:
        repo = self._repository(code=True)
        return self._listed(repo, {"new_branch_name": "fix/printer"}, "branches")

    def commit_changes(self) -> Case:
        arguments = {"branch": "main", "path": "README.md", "content": "Hi\n", "message": "Greet"}
        commits = "commits?stat=false&verification=false&files=false"
        return self._listed(self._repository(code=True), arguments, commits)

    def create_pr(self) -> Case:
        arguments = {"head": "topic", "base": "main", "title": "Add a topic", "body": "Small."}
        return self._listed(self._repository_with_topic(), arguments, "pulls?state=all")

    def add_comment_on_pr(self) -> Case:
        arguments = {"pull_number": 1, "body": "Looks good."}
        return self._listed(self._repository_with_pull(), arguments, "issues/1/comments")

    def merge_pr(self) -> Case:
        repo = self._repository_with_pull()
        wait_until(lambda: self.api("GET", f"{repo}/pulls/1")["mergeable"], "Gitea's merge check")
        arguments = {"owner": OWNER, "repo": repo, "pull_number": 1}
        return Case(arguments, lambda: int(self.api("GET", f"{repo}/pulls/1")["merged"]))

    def create_release(self) -> Case:
        arguments = {"tag_name": "v1.0", "name": "One", "target_commitish": "main"}
        return self._listed(self._repository(code=True), arguments, "releases")

    def _listed(self, repo: str, arguments: dict[str, Any], listing: str) -> Case:
        arguments = {"owner": OWNER, "repo": repo, **arguments}
        return Case(arguments, lambda: len(self.api("GET", f"{repo}/{listing}")))

    def _repository(self, *, code: bool = False, issue: bool = False) -> str:
        repo = self.fresh("repo")
        self.api("POST", "/user/repos", name=repo, auto_init=code, default_branch="main")
        if issue:
            self.api("POST", f"{repo}/issues", title="First")
        return repo

    def _repository_with_topic(self) -> str:
        repo = self._repository(code=True)
        self.commit(repo, "topic.md", "A topic\n", new_branch="topic")
        return repo

    def _repository_with_pull(self) -> str:
        repo = self._repository_with_topic()
        self.api("POST", f"{repo}/pulls", head="topic", base="main", title="Add a topic")
        return repo
