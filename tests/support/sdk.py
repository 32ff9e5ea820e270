"""For tests of the Python API."""

import asyncio

DEADLINE_S = 60

NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "ENABLE_INSTRUMENTATION": "false",
}


async def eventually(condition):
    async with asyncio.timeout(DEADLINE_S):
        while not condition():
            await asyncio.sleep(0.005)


async def outcome_becomes(tools, outcome):
    """The newest operation with this outcome, once there is one."""
    async with asyncio.timeout(DEADLINE_S):
        while not (operations := await tools.operations.list(outcome=outcome)):
            await asyncio.sleep(0.005)
    return operations[0]
