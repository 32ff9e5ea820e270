// The stock Node Copilot SDK connects a connector, then supplies a server's headers.
import { CopilotClient, RuntimeConnection, approveAll } from "@github/copilot-sdk";

const [modelUrl, managedUrl] = process.argv.slice(2);
const config = {
  model: "scripted",
  provider: { baseUrl: modelUrl, apiKey: "none" },
  onPermissionRequest: approveAll,
};
const ask = async (session) =>
  console.log((await session.sendAndWait({ prompt: "File it." })).data.content);

async function useConnector(client) {
  const session = await client.createSession(config);
  const { connectors } = session.rpc;
  const account = { accountId: "work" };
  const desk = { ...account, connectorName: "desk" };
  await connectors.refresh(account);
  const catalog = await connectors.list(account);
  console.log((await connectors.getCapabilities()).availability, catalog.connectors[0].status);

  const { consentUrl, continuationId } = await connectors.connect(desk);
  const bounds = { continuationId, pollIntervalMs: 1000, deadlineMs: 60_000 };
  const early = await connectors.continueConnection({ ...bounds, maxAttempts: 1 });
  console.log(early.kind, (await connectors.getStatus()).pendingConnections);
  console.log(consentUrl);
  const result = await connectors.continueConnection({ ...bounds, maxAttempts: 60 });
  console.log(result.kind, result.status.runtimeServers[0].status);
  await ask(session);

  const again = await connectors.reconnect(desk);
  console.log(again.kind, (await connectors.reconcile(account)).runtimeServers[0].connectorName);
  const ended = await connectors.disconnect(desk);
  if (ended.disconnected) console.log("disconnected", ended.status.runtimeServers.length);
}

async function supplyHeaders(client) {
  const managed = { type: "http", url: managedUrl, tools: ["*"], headersRefreshTtlMs: 600_000 };
  const session = await client.createSession({ ...config, mcpServers: { managed } });
  session.on("mcp.headers_refresh_required", ({ data: { requestId, reason } }) => {
    console.log("headers", reason);
    const result = { kind: "headers", headers: { Authorization: `Bearer canary-${reason}` } };
    session.rpc.mcp.headers.handlePendingHeadersRefreshRequest({ requestId, result });
  });
  await session.rpc.eventLog.registerInterest({ eventType: "mcp.headers_refresh_required" });
  await ask(session);
}

const connection = RuntimeConnection.forStdio({ path: process.env.COPILOT_CLI_PATH });
const client = new CopilotClient({ connection });
await client.start();
try {
  await useConnector(client);
  await supplyHeaders(client);
} finally {
  await client.stop();
}
