// A proxy on the official Node SDK: a low-level server that forwards to one client session.
const { readFileSync } = require("node:fs");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { Server } = require("@modelcontextprotocol/sdk/server/index.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { CallToolRequestSchema, ListToolsRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

async function main() {
  const [entry] = Object.values(JSON.parse(readFileSync(process.argv[2], "utf8")).mcpServers);
  const identity = { name: "proxy", version: "1" };
  const client = new Client(identity);
  await client.connect(new StdioClientTransport(entry));
  const server = new Server(identity, { capabilities: { tools: {} } });
  server.setRequestHandler(ListToolsRequestSchema, ({ params }) => client.listTools(params));
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => client.callTool(params));
  process.stdin.on("end", () => client.close());
  await server.connect(new StdioServerTransport());
}

main();
