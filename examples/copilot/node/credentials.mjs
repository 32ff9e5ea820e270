// The stock Node Copilot SDK on counterfoil: a managed server with refreshed headers, a connector.
// It needs DESK_URL, a token.txt, and a COUNTERFOIL_CONNECTOR_CATALOG that lists "helpdesk".
import { readFileSync } from "node:fs";
import { CopilotClient, RuntimeConnection, approveAll } from "@github/copilot-sdk";

const connection = RuntimeConnection.forStdio({ path: process.env.COPILOT_CLI_PATH });
const client = new CopilotClient({ connection });
await client.start();
const session = await client.createSession({
  model: process.env.MODEL,
  provider: { baseUrl: process.env.OPENAI_BASE_URL, apiKey: process.env.OPENAI_API_KEY },
  onPermissionRequest: approveAll,
  // The SDK has no option for managed servers, but it passes this lifetime on.
  mcpServers: { desk: { type: "http", url: process.env.DESK_URL, headersRefreshTtlMs: 600_000 } },
});

session.on("mcp.headers_refresh_required", async ({ data: { requestId, reason } }) => {
  console.log("headers:", reason);
  const headers = { Authorization: `Bearer ${readFileSync("token.txt", "utf8").trim()}` };
  const result = { kind: "headers", headers };
  await session.rpc.mcp.headers.handlePendingHeadersRefreshRequest({ requestId, result });
});
await session.rpc.eventLog.registerInterest({ eventType: "mcp.headers_refresh_required" });

const { connectors } = session.rpc;
const asked = await connectors.connect({ accountId: "work", connectorName: "helpdesk" });
if (asked.kind === "consent_required") {
  console.log("consent:", asked.consentUrl);
  const bounds = { maxAttempts: 60, pollIntervalMs: 1000, deadlineMs: 60_000 };
  await connectors.continueConnection({ continuationId: asked.continuationId, ...bounds });
}

const answer = await session.sendAndWait({ prompt: "File a ticket at both desks." });
console.log("assistant:", answer.data.content);
await client.stop();
