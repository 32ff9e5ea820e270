"""DBOS. A call is a workflow with one step, whose id is the key, and Stop cancels the workflow.

A request equal to one that was interrupted resumes that workflow, so it keeps its key.
"""

import asyncio
import uuid

from dbos import DBOS, SetWorkflowID
from host import ATTEMPTS, KEY, KEYED_TOOL, RETRY_DELAY_S, STATE, prompt, serve, with_key
from with_mcp_client import call

POLL_S = 0.1

DBOS(config={"name": "desk", "system_database_url": f"sqlite:///{STATE / 'dbos.db'}"})


@DBOS.step(
    retries_allowed=True, max_attempts=ATTEMPTS, interval_seconds=RETRY_DELAY_S, preemptible=True
)
async def keyed_step(tool, arguments):
    return await call(tool, with_key(arguments, DBOS.workflow_id))


@DBOS.step(preemptible=True)
async def plain_step(tool, arguments):
    return await call(tool, arguments)


@DBOS.workflow()
async def request(tool, arguments):
    return await (keyed_step if tool == KEYED_TOOL else plain_step)(tool, arguments)


async def start_or_resume(tool, arguments):
    for earlier in [*recovered, *await DBOS.list_workflows_async(status="CANCELLED")]:
        if prompt(*earlier.input["args"]) == prompt(tool, arguments):
            if earlier in recovered:
                recovered.remove(earlier)
                return await DBOS.retrieve_workflow_async(earlier.workflow_id)
            return await DBOS.resume_workflow_async(earlier.workflow_id)
    with SetWorkflowID(arguments.get(KEY) or str(uuid.uuid4())):
        return await DBOS.start_workflow_async(request, tool, arguments)


async def run(tool, arguments):
    if tool == "find_ticket":
        return await call(tool, arguments)
    async with one_at_a_time:
        handle = await start_or_resume(tool, arguments)
        try:
            return await asyncio.shield(handle.get_result(polling_interval_sec=POLL_S))
        except asyncio.CancelledError:
            await DBOS.cancel_workflow_async(handle.workflow_id)
            raise


one_at_a_time = asyncio.Lock()
DBOS.launch()
recovered = DBOS.list_workflows()
asyncio.run(serve(run))
