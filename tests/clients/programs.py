"""How to set up and start each real client, so that it needs no account and no network."""

import json
import platform
from dataclasses import dataclass, field
from pathlib import Path

import tomlkit

from tests.clients.model import URL, ToolCall
from tests.support.programs import TOOLS, node, require

CPU = "arm64" if platform.machine() == "aarch64" else "x64"
ESCAPE = b"\x1b"


@dataclass
class Setup:
    """A user's directories, and what their client is to be configured with."""

    home: Path
    project: Path
    servers: dict = field(default_factory=dict)
    """By name, entries with `command` and `args`, or with `url`."""
    timeout_s: int | None = None


def installed(path):
    found = TOOLS / "clients" / "node_modules" / path
    return str(require(found.exists() and found.resolve(), "the clients (tests/clients/install)"))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tomlkit.dumps(content) if path.suffix == ".toml" else json.dumps(content))
    return path


def _add(path, settings):
    write(path, json.loads(path.read_text()) | settings)


def _entries(setup, **keys):
    keys |= {"timeout": setup.timeout_s * 1000} if setup.timeout_s else {}
    return {name: keys | entry for name, entry in setup.servers.items()}


class Program:
    """`configure` writes the client's files, and returns the one that names its servers.

    `decline` then has it refuse commands that start so, and returns any options for that.
    """

    stop_keys = (ESCAPE,)
    ready_for_prompt = None
    """Text on the screen after which the first prompt is typed. None if `command` gives it."""
    hook_options = ()
    goes_on_when_declined = True

    def tool(self, server, name, arguments):
        return ToolCall(self.tool_name.format(server=server, tool=name), arguments)

    def shell(self, command):
        return ToolCall(self.shell_tool, {"command": command, "description": "Run it"})


class Codex(Program):
    title = "Codex"
    hook_options = ("--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access")
    stopped_text = "interrupted"
    tool_name = "mcp__{server}__{tool}"

    def configure(self, setup):
        keys = {"default_tools_approval_mode": "approve"}
        keys |= {"tool_timeout_sec": setup.timeout_s} if setup.timeout_s else {}
        provider = {"name": "local", "base_url": f"{URL}/v1", "wire_api": "responses"}
        settings = {
            "model": "scripted",
            "model_provider": "local",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "features": {"plugins": False, "apps": False},
            "model_providers": {"local": provider | {"env_key": "DUMMY_KEY"}},
            "projects": {str(setup.project): {"trust_level": "trusted"}},
            "mcp_servers": {name: entry | keys for name, entry in setup.servers.items()},
        }
        return write(setup.home / ".codex/config.toml", settings)

    def decline(self, setup, start):
        rule = f'prefix_rule(pattern={json.dumps(start.split())}, decision="prompt")'
        (setup.home / ".codex/rules").mkdir()
        (setup.home / ".codex/rules/own.rules").write_text(rule)
        return ()

    def environment(self, setup):
        return {"DUMMY_KEY": "dummy"}

    def command(self, terminal):
        program = [node(), installed(".bin/codex")]
        return [*program, "go"] if terminal else [*program, "exec", "--skip-git-repo-check", "go"]

    def tool(self, server, name, arguments):
        return ToolCall(name, arguments, f"mcp__{server}")

    def shell(self, command):
        return ToolCall("exec_command", {"cmd": command, "yield_time_ms": 30_000})


class ClaudeCode(Program):
    title = "Claude Code"
    stopped_text = "Interrupted"
    tool_name = "mcp__{server}__{tool}"
    shell_tool = "Bash"
    ready_for_prompt = "shortcuts"

    def configure(self, setup):
        trust = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": [*setup.servers]}
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {str(setup.project): trust},
        }
        write(setup.home / ".claude.json", state)
        allowed = ["Bash", *(f"mcp__{name}" for name in setup.servers)]
        write(setup.home / ".claude/settings.json", {"permissions": {"allow": allowed}})
        return write(setup.project / ".mcp.json", {"mcpServers": setup.servers})

    def decline(self, setup, start):
        permissions = {"allow": ["Bash"], "ask": [f"Bash({start} *)"]}
        _add(setup.home / ".claude/settings.json", {"permissions": permissions})
        return ()

    def environment(self, setup):
        off = (
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "DISABLE_AUTOUPDATER",
            "DISABLE_TELEMETRY",
        )
        return {
            "ANTHROPIC_BASE_URL": URL,
            "ANTHROPIC_API_KEY": "dummy",
            "ENABLE_TOOL_SEARCH": "false",
            **dict.fromkeys(off, "1"),
            **({"MCP_TOOL_TIMEOUT": f"{setup.timeout_s}000"} if setup.timeout_s else {}),
        }

    def command(self, terminal):
        program = [installed(f"@anthropic-ai/claude-code-linux-{CPU}/claude")]
        program += [] if terminal else ["-p", "go"]
        # Without the strict flag it may ask about the project's servers, although they are enabled.
        program += ["--permission-mode", "default", "--strict-mcp-config"]
        return [*program, "--mcp-config", ".mcp.json"]


class GeminiCli(Program):
    title = "Gemini CLI"
    stopped_text = "Request cancelled"
    tool_name = "mcp_{server}_{tool}"
    shell_tool = "run_shell_command"

    def configure(self, setup):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "mcpServers": _entries(setup),
        }
        return write(setup.home / ".gemini/settings.json", settings)

    def decline(self, setup, start):
        rule = {"toolName": self.shell_tool, "commandPrefix": start, "decision": "deny"}
        write(setup.home / ".gemini/policies/own.toml", {"rule": [rule | {"priority": 900}]})
        return ()

    def environment(self, setup):
        return {
            "GOOGLE_GEMINI_BASE_URL": URL,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def command(self, terminal):
        options = ["-m", "gemini-2.5-flash", "--yolo", "-i" if terminal else "-p", "go"]
        return [node(), installed(".bin/gemini"), *options]


class OpenCode(Program):
    title = "OpenCode"
    goes_on_when_declined = False
    stopped_text = "interrupted"
    tool_name = "{server}_{tool}"
    shell_tool = "bash"
    stop_keys = (ESCAPE, ESCAPE)

    def configure(self, setup):
        entries = _entries(setup, type="remote")
        for entry in entries.values():
            if "command" in entry:
                entry.update(type="local", command=[entry["command"], *entry.pop("args")])
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"},
            "models": {"scripted": {}},
        }
        settings = {"model": "local/scripted", "autoupdate": False, "share": "disabled"}
        settings |= {"provider": {"local": provider}, "mcp": entries}
        (setup.home / ".config/opencode").mkdir(parents=True, exist_ok=True)
        return write(setup.project / "opencode.json", settings)

    def decline(self, setup, start):
        permission = {"bash": {"*": "allow", f"{start} *": "ask"}}
        _add(setup.project / "opencode.json", {"permission": permission})
        return ()

    def environment(self, setup):
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"npm_config_offline": "true"}

    def command(self, terminal):
        program = installed(f"opencode-linux-{CPU}/bin/opencode")
        return [program, "--prompt", "go"] if terminal else [program, "run", "--title", "t", "go"]


class CopilotCli(Program):
    title = "Copilot CLI"
    stopped_text = "ancelled"
    tool_name = "{server}-{tool}"
    shell_tool = "bash"
    stop_keys = (ESCAPE, ESCAPE)

    def configure(self, setup):
        write(setup.home / ".copilot/config.json", {"trustedFolders": [str(setup.project)]})
        entries = _entries(setup, type="local", tools=["*"])
        return write(setup.home / ".copilot/mcp-config.json", {"mcpServers": entries})

    def decline(self, setup, start):
        return "--deny-tool", f"shell({start}:*)"

    def environment(self, setup):
        return {
            "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1",
            "COPILOT_PROVIDER_API_KEY": "dummy",
            "COPILOT_MODEL": "scripted",
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
        }

    def command(self, terminal):
        options = ["-i" if terminal else "-p", "go", "--disable-builtin-mcps", "--allow-all-tools"]
        options.append("--allow-all-paths")  # Or it asks before running a program of the checkout.
        return [installed(f"@github/copilot-linux-{CPU}/copilot"), *options]


PROGRAMS = (Codex(), ClaudeCode(), GeminiCli(), OpenCode(), CopilotCli())
