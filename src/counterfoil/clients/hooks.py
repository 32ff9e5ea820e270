"""How each client's hooks are set up, what they are given, and how they answer."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Sign = tuple[Literal["exited", "running", "cut off", "declined"], str]
"""What became of a command, if this pattern is found in compact JSON. The first found counts.

The group `code` is the exit code, which is otherwise 0. Quotes in a command's output are escaped
there, so the output cannot pass for a member.
"""


class HookProfile(NamedTuple):
    """The defaults are Claude Code's, which most others follow."""

    name: str
    """For `counterfoil hook --client`."""
    program: str
    folder: str
    """From the home directory."""
    file: str
    output: str
    """JMESPath for a command's output, in the event after it."""
    folder_variable: tuple[str, str] | None = None
    """A variable that moves the folder, and the path from its value."""
    layout: Literal["groups", "list", "plugin"] = "groups"
    events: tuple[str, ...] = ("PreToolUse", "PostToolUse")
    timeout: tuple[str, int] = ("timeout", 60)
    consent: str | None = None
    """What the user must still do before the client runs a new hook."""
    turned_off: str | None = None
    """JMESPath that is true of the file if the user has turned hooks off."""

    keys: tuple[str, str, str] = ("session_id", "tool_name", "tool_input")
    shell_tool: str = "Bash"
    mcp_tools: str = "mcp__.*"
    directory_argument: str | None = None
    signs: tuple[Sign, ...] = ()
    """In the event after a command."""
    transcript: str | None = None
    """From the folder, if events have no `transcript_path`."""
    transcript_signs: tuple[Sign, ...] = ()
    """For what no event reports. <ID> is the call's id, and <COMMAND> its command as JSON."""

    denial: str = (
        '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny",'
        ' "permissionDecisionReason": <TEXT>}}'
    )
    context: str = '{"hookSpecificOutput": {"hookEventName": <EVENT>, "additionalContext": <TEXT>}}'
    warning: str = '{"systemMessage": <TEXT>}'


CODEX_HOOKS = HookProfile(
    "codex",
    "codex",
    ".codex",
    "hooks.json",
    output="tool_response",
    folder_variable=("CODEX_HOME", ""),
    consent="Codex runs a hook only once you trust it: start Codex, and review it under /hooks.",
    # Its event has no exit code, and none comes for a command that outlasts the model's wait.
    transcript_signs=(
        ("exited", r'"type":"CommandExecution","id":"<ID>".*"exit_code":(?P<code>-?\d+)'),
        ("declined", r'"type":"CommandExecution","id":"<ID>".*"status":"declined"'),
        ("declined", r'"call_id":"<ID>","output":"exec_command failed[^\n]{0,2000}?Rejected\('),
    ),
)

CLAUDE_CODE_HOOKS = HookProfile(
    "claude-code",
    "claude",
    ".claude",
    "settings.json",
    output="error || join('\n', [tool_response.stdout, tool_response.stderr][?@])",
    folder_variable=("CLAUDE_CONFIG_DIR", ""),
    events=("PreToolUse", "PostToolUse", "PostToolUseFailure"),
    turned_off="disableAllHooks",
    signs=(
        ("running", r'"backgroundTaskId":"'),
        ("cut off", r'"(interrupted|is_interrupt)":true'),
        ("exited", r'"error":"Exit code (?P<code>\d+)'),
        ("cut off", r'"error":"'),
        ("exited", r'"tool_response":\{'),
    ),
    transcript_signs=(
        ("exited", r"<tool-use-id><ID></tool-use-id>.*exit code (?P<code>\d+)\)?</summary>"),
        ("cut off", r'"tool_use_id":"<ID>".*"toolCallEnded":"stopped_during_run"'),
        ("declined", r'"tool_use_id":"<ID>".*"toolDenialBeforeRun":true'),
        ("declined", r'"tool_use_id":"<ID>".*"permissionDecision":\{"decision":"reject"'),
    ),
)

_GEMINI_SAYS = r'"llmContent":"(<untrusted_context[^>]*>\\n)?'

GEMINI_CLI_HOOKS = HookProfile(
    "gemini-cli",
    "gemini",
    ".gemini",
    "settings.json",
    output="tool_response.llmContent",
    folder_variable=("GEMINI_CLI_HOME", ".gemini"),
    events=("BeforeTool", "AfterTool"),
    timeout=("timeout", 60_000),
    turned_off="hooksConfig.enabled == `false`",
    shell_tool="run_shell_command",
    mcp_tools="mcp_.*",
    directory_argument="dir_path",
    signs=(
        ("running", _GEMINI_SAYS + "Command (is running in|moved to) background"),
        ("cut off", _GEMINI_SAYS + "Command was (automatically )?cancelled"),
        ("cut off", r"\\nSignal: \w+\\n(Background PIDs|Process Group PGID)"),
        ("exited", r"\\nExit Code: (?P<code>\d+)\\n(Background PIDs|Process Group PGID)"),
        ("exited", _GEMINI_SAYS + r"Output: (?!.*\\nExit Code: )"),
    ),
    transcript_signs=(
        (
            "declined",
            r'"args":\{"command":<COMMAND>((?!"args":).)*'
            r'"error":"[^"]*(User denied execution|denied by policy)',
        ),
    ),
    denial='{"decision": "deny", "reason": <TEXT>}',
)

OPENCODE_HOOKS = HookProfile(
    "opencode",
    "opencode",
    ".config/opencode",
    "plugins/counterfoil.js",
    output="error || tool_response.output",
    folder_variable=("XDG_CONFIG_HOME", "opencode"),
    layout="plugin",
    shell_tool="bash",
    mcp_tools=".+_.+",
    directory_argument="workdir",
    signs=(
        ("exited", r'"exit":(?P<code>\d+)'),
        ("declined", r'"error":"The user (rejected permission|has specified a rule)'),
        ("cut off", r'"exit":null|"error":"'),
    ),
    denial='{"denial": <TEXT>}',
    context='{"context": <TEXT>}',
    warning='{"warning": <TEXT>}',
)

# From the start of the call to a later line about it.
_COPILOT_CALL = (
    r'("toolCallId":"[^"]+"),"toolName":"bash","arguments":\{"command":<COMMAND>(?s:.*?)\1.*'
)

COPILOT_CLI_HOOKS = HookProfile(
    "copilot-cli",
    "copilot",
    ".copilot",
    "hooks/counterfoil.json",
    output="error || toolResult.textResultForLlm",
    folder_variable=("COPILOT_HOME", ""),
    layout="list",
    events=("preToolUse", "postToolUse", "postToolUseFailure"),
    timeout=("timeoutSec", 60),
    keys=("sessionId", "toolName", "toolArgs"),
    shell_tool="bash",
    mcp_tools=".+-.+",
    signs=(
        ("exited", r'completed with exit code (?P<code>-?\d+)>"'),
        ("running", r'<[^<>"]*(still running|started in)[^<>"]*>"'),
        ("cut off", r'"error":"'),
    ),
    transcript="session-state/<SESSION>/events.jsonl",
    transcript_signs=(
        ("declined", _COPILOT_CALL + r'"code":"(denied|rejected)"'),
        (
            "exited",
            _COPILOT_CALL + r"shellId: (\w+) is still running(?s:.*?)"
            r'<shellId: \2 completed with exit code (?P<code>\d+)>"',
        ),
    ),
    denial='{"permissionDecision": "deny", "permissionDecisionReason": <TEXT>}',
    context='{"additionalContext": <TEXT>}',
    warning='{"additionalContext": <TEXT>}',
)


def folder_of(hooks: HookProfile, home: str, environ: Mapping[str, str]) -> str:
    variable, below = hooks.folder_variable or ("", "")
    moved = environ.get(variable)
    return f"{moved}/{below}" if moved else f"{home}/{hooks.folder}"
