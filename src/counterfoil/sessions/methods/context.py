"""What fills the model's window. The counts are estimates, and the same for every model."""

from counterfoil import rawjson
from counterfoil.protocols.copilot import context
from counterfoil.protocols.copilot.base import SessionParams
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.session import OpenSession
from counterfoil.sessions.settings import system_prompt
from counterfoil.sessions.tokens import BYTES_PER_TOKEN, tokens_in
from counterfoil.sources.host import HOST


@serves("session.metadata.contextInfo")
async def context_info(connection: ClientLine, params: SessionParams) -> context.ContextReport:
    session = connection.session(params.session_id)
    tools = (await session.tools.offered(retry=False)).values()
    sizes = [(tool, len(rawjson.dumps(tool.as_function())) // BYTES_PER_TOKEN) for tool in tools]
    counts, compactor = _count(session), session.turns.compactor
    definitions = sum(size for _, size in sizes)
    return context.ContextReport(
        context.ContextInfo(
            model_name=session.model.name or "",
            system_tokens=counts.system_token_count,
            conversation_tokens=counts.messages_token_count,
            tool_definitions_tokens=definitions,
            mcp_tools_tokens=sum(size for tool, size in sizes if tool.server not in (None, HOST)),
            total_tokens=counts.total_tokens + definitions,
            prompt_token_limit=compactor.window,
            limit=compactor.window,
            compaction_threshold=compactor.threshold,
            buffer_tokens=compactor.window - compactor.threshold,
        )
    )


@serves("session.metadata.recomputeContextTokens")
async def count_tokens(connection: ClientLine, params: SessionParams) -> context.TokenCounts:
    return _count(connection.session(params.session_id))


@serves("session.instructions.getSources")
async def instruction_files(connection: ClientLine, params: SessionParams) -> context.Instructions:
    """No instruction file is ever read. The host's `systemMessage` is all there is."""
    connection.session(params.session_id)
    return context.Instructions([])


def _count(session: OpenSession) -> context.TokenCounts:
    system = tokens_in([{"content": system_prompt(session.settings.system_message)}])
    messages = tokens_in(session.conversation.messages)
    return context.TokenCounts(system, messages, system + messages)
