// The stock Node Copilot SDK on counterfoil: call a tool, abort another, survive a kill.
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { CopilotClient, RuntimeConnection, approveAll, defineTool } from "@github/copilot-sdk";

const ordered = Promise.withResolvers();
const cancelled = Promise.withResolvers();

/** The effect: one line in desk.txt. */
const record = (line) => appendFileSync("desk.txt", `${line}\n`);
const takes = (name) => ({
  type: "object",
  properties: { [name]: { type: "string" } },
  required: [name],
});

const config = {
  model: process.env.MODEL,
  provider: { baseUrl: process.env.OPENAI_BASE_URL, apiKey: process.env.OPENAI_API_KEY },
  onPermissionRequest: approveAll,
  tools: [
    defineTool("create_ticket", {
      description: "File a ticket.",
      parameters: takes("title"),
      handler: ({ title }) => {
        record(`ticket: ${title}`);
        return "Ticket filed.";
      },
    }),
    defineTool("order_part", {
      description: "Order a part and wait for the supplier.",
      parameters: takes("part"),
      handler: async ({ part }, { signal }) => {
        record(`order: ${part}`);
        ordered.resolve();
        await once(signal, "abort"); // The supplier never answers.
        cancelled.resolve();
        throw signal.reason;
      },
    }),
  ],
};

async function start() {
  const connection = RuntimeConnection.forStdio({ path: process.env.COPILOT_CLI_PATH });
  const client = new CopilotClient({ connection });
  await client.start();
  return client;
}

async function ask(session, prompt) {
  const answer = await session.sendAndWait({ prompt });
  console.log("assistant:", answer.data.content);
}

let client = await start();
let session = await client.createSession(config);
await ask(session, "File a ticket: the printer is out of toner.");
await session.send({ prompt: "Order toner." });
await ordered.promise;
await session.abort();
await cancelled.promise;
console.log("order_part: cancelled");
await client.stop();

// A new runtime process reads the session from the ledger.
client = await start();
session = await client.resumeSession(session.sessionId, config);
await ask(session, "Was the toner ordered?");
const requested = new Promise((resolve) => session.on("external_tool.requested", resolve));
await session.send({ prompt: "Order paper." });
const { requestId } = (await requested).data;
await client.forceStop(); // This kills the runtime in the middle of the turn.

// The turn goes on. The handler does not run again, and its request can still be answered.
client = await start();
session = await client.resumeSession(session.sessionId, { ...config, continuePendingWork: true });
const answer = new Promise((resolve) => session.on("assistant.message", resolve));
await session.rpc.tools.handlePendingToolCall({ requestId, result: "Ordered." });
console.log("assistant:", (await answer).data.content);
await client.stop();
