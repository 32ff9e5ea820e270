"""A rotated secret changes no identity, and two projects never share one."""

import pytest

from counterfoil.sources.mcp.endpoints import HttpEndpoint, StdioEndpoint


def endpoint(template, value):
    if isinstance(template, str):
        return HttpEndpoint(url=template.replace("@@", value))
    if isinstance(template, dict):
        env = {name: text.replace("@@", value) for name, text in template.items()}
        return StdioEndpoint(command="server", env=env)
    return StdioEndpoint(command="server", args=tuple(a.replace("@@", value) for a in template))


@pytest.mark.parametrize(
    "template",
    [
        {"GITHUB_PERSONAL_ACCESS_TOKEN": "@@"},
        {"apiKey": "@@"},
        {"PGPASSWORD": "@@"},
        {"AWS_ACCESS_KEY_ID": "@@"},
        {"DATABASE_URL": "postgresql://me:@@@db/main"},
        {"DSN": "host=db password=@@ dbname=main"},
        {"OPENAPI_MCP_HEADERS": '{"Authorization": "Bearer @@", "Version": "1"}'},
        {"GH": "ghp_@@0123456789abcdef"},
        ["--api-key", "@@"],
        ["--token=@@"],
        ["run", "-e", "SLACK_BOT_TOKEN=@@"],
        ["--header", "Authorization: Bearer @@"],
        ["--header", "Authorization: token @@"],
        ["--header", "X-Api-Key:@@"],
        ["redis://:@@@cache"],
        "https://example.test/mcp?project=a&api_key=@@",
        "https://me:@@@example.test/mcp",
    ],
    ids=str,
)
def test_a_rotated_secret_changes_nothing(template):
    before, after = endpoint(template, "first"), endpoint(template, "second")
    assert before.identity == after.identity
    assert "first" not in repr(before)


@pytest.mark.parametrize(
    "template",
    [
        {"MEMORY_FILE_PATH": "/@@"},
        {"JIRA_PROJECT_KEY": "@@"},
        {"TOKEN_FILE": "/@@"},
        {"GOOGLE_APPLICATION_CREDENTIALS": "/keys/@@.json"},
        {"AUTH0_DOMAIN": "@@"},
        {"DATABASE_URL": "postgresql://me:secret@db/@@"},
        {"DSN": "password=secret dbname=@@"},
        ["--db", "@@"],
        ["--no-auth", "@@"],
        ["--token", "secret", "@@"],
        ["/home/me/sk-@@-learning-project"],
        ["/srv/auth:/@@"],
        "https://example.test/mcp?token=secret&project=@@",
        "https://example.test/@@/mcp",
    ],
    ids=str,
)
def test_two_projects_differ(template):
    assert endpoint(template, "first").identity != endpoint(template, "second").identity


@pytest.mark.parametrize(
    ("header", "counts"),
    [
        ("X-Tenant-Id", True),
        ("x-goog-user-project", True),
        ("Authorization", False),
        ("X-Workspace-Token", False),
        ("X-Request-Id", False),
    ],
)
def test_only_a_header_that_chooses_a_tenant_counts(header, counts):
    one, other = (HttpEndpoint(url="https://example.test", headers={header: v}) for v in "ab")
    assert (one.identity != other.identity) == counts


def test_the_directory_counts_also_when_it_is_inherited(tmp_path, monkeypatch):
    inherited = StdioEndpoint(command="server")
    here = inherited.identity
    monkeypatch.chdir(tmp_path)
    assert here != inherited.identity == StdioEndpoint(command="server", cwd=".").identity
