"""One profile for each client. `tests/clients` holds them to what the real programs do."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

NEVER = float("inf")


class ClientProfile(NamedTuple):
    """The defaults are those that are safe for a client that we do not know."""

    title: str
    client_name: str | None = None
    """The name in its `clientInfo`."""
    shell_variable: str | None = None
    """Set in the shell in which its model runs commands."""
    user_config: str | None = None
    """The file of the user's own servers, from the home directory."""
    project_config: str | None = None
    """The file of a project's servers, from the project's directory."""

    may_leave_silently_after_s: float = 30.0
    """A slower reply may have been dropped with no cancellation. Few timeouts are shorter."""
    cancels_answered_calls_with: str | None = None
    """It cancels every call once it has the reply, with a reason that starts like this."""
    hides_text_beside_structure: bool = False
    """Of a result that has `structuredContent`, its model is shown nothing else."""

    passes_variables: Literal["all", "listed", "unless secret"] = "all"
    """Which of its own environment variables a server gets, beside those that its entry sets."""
    wait_for_servers: str | None = None
    """A setting without which its first turn does not wait for wrapped servers to start."""


UNKNOWN_CLIENT = ClientProfile("an unknown client")

PROFILES = (
    ClientProfile(
        "Codex",
        client_name="codex-mcp-client",
        shell_variable="CODEX_THREAD_ID",
        user_config=".codex/config.toml",
        project_config=".codex/config.toml",
        may_leave_silently_after_s=NEVER,
        hides_text_beside_structure=True,
        passes_variables="listed",
        wait_for_servers="mcp_optional_startup_grace_ms = 10000",
    ),
    ClientProfile(
        "Claude Code",
        client_name="claude-code",
        shell_variable="CLAUDECODE",
        user_config=".claude.json",
        project_config=".mcp.json",
        may_leave_silently_after_s=NEVER,
        hides_text_beside_structure=True,
    ),
    ClientProfile(
        "Gemini CLI",
        client_name="gemini-cli-mcp-client",
        shell_variable="GEMINI_CLI",
        user_config=".gemini/settings.json",
        project_config=".gemini/settings.json",
        # Esc sends nothing. A person needs about this long to see a call and stop it.
        may_leave_silently_after_s=2.0,
        passes_variables="unless secret",
    ),
    ClientProfile(
        "OpenCode",
        client_name="opencode",
        shell_variable="OPENCODE",
        user_config=".config/opencode/opencode.json",
        project_config="opencode.json",
        may_leave_silently_after_s=NEVER,
        cancels_answered_calls_with="AbortError",
    ),
    ClientProfile(
        "Copilot CLI",
        client_name="copilot-cli",
        shell_variable="COPILOT_CLI",
        user_config=".copilot/mcp-config.json",
        may_leave_silently_after_s=NEVER,
    ),
)


def profile_named(name: object) -> ClientProfile:
    """By the name in a `clientInfo`, or by its title."""
    named = (each for each in PROFILES if name and name in (each.client_name, each.title))
    return next(named, UNKNOWN_CLIENT)


def agent_in(environ: Mapping[str, str]) -> ClientProfile | None:
    """The client whose model's shell has this environment. None for a person's shell."""
    return next((each for each in PROFILES if environ.get(each.shell_variable or "")), None)
