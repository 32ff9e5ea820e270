"""One profile for each client. `tests/clients` holds them to what the real programs do."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from counterfoil.clients.hooks import (
    CLAUDE_CODE_HOOKS,
    CODEX_HOOKS,
    COPILOT_CLI_HOOKS,
    GEMINI_CLI_HOOKS,
    OPENCODE_HOOKS,
    HookProfile,
)

NEVER = float("inf")


class ClientProfile(NamedTuple):
    """The defaults are those that are safe for a client that we do not know."""

    title: str
    client_name: str | None = None
    """The name in its `clientInfo`."""
    shell_variable: str | None = None
    """Set in the shell in which its model runs commands."""
    user_configs: tuple[str, ...] = ()
    """Globs for the files of the user's own servers. Each starts at `~` or at a variable."""
    project_configs: tuple[str, ...] = ()
    """Globs for the files of a project's servers, from the project's directory."""
    redirected_ledger: str | None = None
    """Where the default ledger lands if the system redirects what the client's servers write."""

    may_leave_silently_after_s: float = 30.0
    """A slower reply may have been dropped with no cancellation. Few timeouts are shorter."""
    cancels_answered_calls_with: str | None = None
    """It cancels every call once it has the reply, with a reason that starts like this."""
    hides_text_beside_structure: bool = False
    """Of a result that has `structuredContent`, its model is shown nothing else."""

    passes_variables: Literal["all", "listed", "unless secret"] = "all"
    """Which of its own environment variables a server gets, beside those that its entry sets."""
    has_shells_variables: bool = True
    """False for a desktop program that never reads the profile of the user's shell."""
    wait_for_servers: str | None = None
    """A setting without which its first turn does not wait for wrapped servers to start."""
    hooks: HookProfile | None = None


def _in(folders: Iterable[str], *files: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{file}" for folder in folders for file in files)


_APPLICATION_SETTINGS = (
    "${APPDATA}",
    "~/Library/Application Support",
    "${XDG_CONFIG_HOME:-~/.config}",
)
# What an MSIX package creates under AppData goes here, and is then read in place of the real thing.
_CLAUDE_PACKAGE = "${LOCALAPPDATA}/Packages/Claude_*/LocalCache"
_OPENCODE_FILES = ("opencode.json", "opencode.jsonc")

UNKNOWN_CLIENT = ClientProfile("an unknown client")

PROFILES = (
    ClientProfile(
        "Codex",
        client_name="codex-mcp-client",
        shell_variable="CODEX_THREAD_ID",
        hooks=CODEX_HOOKS,
        user_configs=("${CODEX_HOME:-~/.codex}/config.toml",),
        project_configs=(".codex/config.toml",),
        may_leave_silently_after_s=NEVER,
        hides_text_beside_structure=True,
        passes_variables="listed",
        wait_for_servers="mcp_optional_startup_grace_ms = 10000",
    ),
    ClientProfile(
        "Claude Code",
        client_name="claude-code",
        shell_variable="CLAUDECODE",
        hooks=CLAUDE_CODE_HOOKS,
        user_configs=("${CLAUDE_CONFIG_DIR:-~}/.claude.json",),
        project_configs=(".mcp.json",),
        may_leave_silently_after_s=NEVER,
        hides_text_beside_structure=True,
    ),
    ClientProfile(
        "Gemini CLI",
        client_name="gemini-cli-mcp-client",
        shell_variable="GEMINI_CLI",
        hooks=GEMINI_CLI_HOOKS,
        user_configs=("${GEMINI_CLI_HOME:-~}/.gemini/settings.json",),
        project_configs=(".gemini/settings.json",),
        # Esc sends nothing. A person needs about this long to see a call and stop it.
        may_leave_silently_after_s=2.0,
        passes_variables="unless secret",
    ),
    ClientProfile(
        "OpenCode",
        client_name="opencode",
        shell_variable="OPENCODE",
        hooks=OPENCODE_HOOKS,
        user_configs=_in(["${XDG_CONFIG_HOME:-~/.config}/opencode"], *_OPENCODE_FILES),
        project_configs=(*_OPENCODE_FILES, *_in([".opencode"], *_OPENCODE_FILES)),
        may_leave_silently_after_s=NEVER,
        cancels_answered_calls_with="AbortError",
    ),
    ClientProfile(
        "Copilot CLI",
        client_name="copilot-cli",
        shell_variable="COPILOT_CLI",
        hooks=COPILOT_CLI_HOOKS,
        user_configs=("${COPILOT_HOME:-~/.copilot}/mcp-config.json",),
        project_configs=(".mcp.json", ".github/mcp.json"),
        may_leave_silently_after_s=NEVER,
    ),
    # The rest were never run, so only their files are known.
    ClientProfile(
        "Claude Desktop",
        user_configs=_in(
            [f"{_CLAUDE_PACKAGE}/Roaming", *_APPLICATION_SETTINGS],
            "Claude/claude_desktop_config.json",
        ),
        redirected_ledger=f"{_CLAUDE_PACKAGE}/Local/counterfoil/ledger.db",
        has_shells_variables=False,
    ),
    ClientProfile(
        "Cursor", user_configs=("~/.cursor/mcp.json",), project_configs=(".cursor/mcp.json",)
    ),
    ClientProfile(
        "VS Code",
        user_configs=_in(_APPLICATION_SETTINGS, "Code/User/mcp.json"),
        project_configs=(".vscode/mcp.json",),
    ),
    ClientProfile("Windsurf", user_configs=("~/.codeium/windsurf/mcp_config.json",)),
    ClientProfile(
        "Continue",
        user_configs=("~/.continue/config.yaml",),
        project_configs=(".continue/config.yaml", ".continue/mcpServers/*.yaml"),
    ),
)


def profile_named(name: object) -> ClientProfile:
    """By the name in a `clientInfo`, or by its title."""
    named = (each for each in PROFILES if name and name in (each.client_name, each.title))
    return next(named, UNKNOWN_CLIENT)


def agent_in(environ: Mapping[str, str]) -> ClientProfile | None:
    """The client whose model's shell has this environment. None for a person's shell."""
    return next((each for each in PROFILES if environ.get(each.shell_variable or "")), None)
