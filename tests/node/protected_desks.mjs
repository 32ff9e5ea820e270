// A real authorization server (oidc-provider) and, on another port, MCP servers that it protects.
// Each path /desks/ID is a server of its own, so tests share the process and nothing else.
// /control/ID/ACTION lets a test read what happened there and end tokens. It exits with its stdin.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import Provider from "oidc-provider";

async function listen() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  return [server, `http://127.0.0.1:${server.address().port}`];
}

const [issuerServer, issuer] = await listen();
const [deskServer, origin] = await listen();

const desks = new Map();
function deskAt(address) {
  const id = String(address).split("/").pop();
  if (!desks.has(id)) {
    desks.set(id, {
      tickets: [], // effects, as {title, user}
      calls: [], // the HTTP status that each tools/call got, or "taken"
      secrets: [], // every code and token that was issued
      grants: [],
      accessTokens: [],
      refreshes: 0,
      failedGrants: 0,
      revocations: 0,
      strays: [], // the headers of requests that followed a redirect to the issuer's origin
      keys: {}, // bearer tokens that a test made up, with their users
      tokenSeconds: 3600,
      expireUnder: 0, // hold calls until there are this many, then expire their tokens
      failCalls: null, // a status for every tools/call; 500 comes after the write
      waiting: [],
    });
  }
  return desks.get(id);
}

const native = {
  application_type: "native",
  redirect_uris: ["http://127.0.0.1/callback"],
  grant_types: ["authorization_code", "refresh_token"],
};
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const provider = new Provider(issuer, {
  clients: [
    { ...native, client_id: "public", token_endpoint_auth_method: "none" },
    { ...native, client_id: "confidential", client_secret: "canary-client-secret" },
    {
      ...native,
      application_type: "web",
      redirect_uris: ["https://app.test/connected"],
      client_id: "web",
      token_endpoint_auth_method: "none",
    },
  ],
  jwks: { keys: [key.export({ format: "jwk" })] },
  cookies: { keys: ["cookies"] },
  scopes: ["openid", "offline_access", "tickets"],
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  pkce: { required: () => true },
  rotateRefreshToken: true, // Using one twice revokes the whole grant.
  issueRefreshToken: () => true,
  expiresWithSession: () => false,
  clockTolerance: 0,
  ttl: {
    AccessToken: (_, token) => deskAt(token.aud).tokenSeconds,
    ...Object.fromEntries(["Grant", "Interaction", "RefreshToken", "Session"].map((n) => [n, 3600])),
  },
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    revocation: { enabled: true, allowedPolicy: () => true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "tickets" }),
    },
  },
});
provider.on("grant.success", ({ oidc: { params, entities }, body }) => {
  const desk = deskAt(params.resource);
  const secrets = [params.code, params.code_verifier, body.access_token, body.refresh_token];
  desk.secrets.push(...secrets.filter(Boolean));
  desk.accessTokens.push(body.access_token);
  desk.grants.push(entities.AccessToken.grantId);
  if (params.grant_type === "refresh_token") desk.refreshes++;
});
provider.on("grant.error", ({ oidc }) => deskAt(oidc.params?.resource).failedGrants++);
provider.on("grant.revoked", (_, id) => {
  for (const desk of desks.values()) if (desk.grants.includes(id)) desk.revocations++;
});

async function decide(request, response, user) {
  const { params } = await provider.interactionDetails(request, response);
  if (!user) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId: user, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, "tickets");
  const result = { login: { accountId: user }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const serveIssuer = provider.callback();
issuerServer.on("request", (request, response) => {
  const { pathname, searchParams } = new URL(request.url, issuer);
  if (pathname.startsWith("/stray/")) {
    deskAt(pathname).strays.push(request.headers);
    return reply(response, 404, {});
  }
  if (!pathname.startsWith("/interaction/")) return serveIssuer(request, response);
  if (request.method === "GET") return reply(response, 200, "Let counterfoil use your desk?");
  return decide(request, response, searchParams.get("user"));
});

function reply(response, status, body, headers = {}) {
  response.writeHead(status, { "Content-Type": "application/json", ...headers });
  response.end(JSON.stringify(body));
}

const release = (desk) => desk.waiting.splice(0).forEach((go) => go());
const hold = (desk) => new Promise((go) => desk.waiting.push(go));
const controls = {
  read() {},
  set: (desk, values) => Object.assign(desk, values),
  release,
  async expire(desk) {
    for (const token of desk.accessTokens) await (await provider.AccessToken.find(token))?.destroy();
  },
  async revoke(desk) {
    await controls.expire(desk);
    for (const id of desk.grants) await provider.RefreshToken.revokeByGrantId(id);
  },
};

async function userOf(request, desk, resource) {
  const bearer = request.headers.authorization?.replace(/^Bearer /, "") ?? "";
  if (Object.hasOwn(desk.keys, bearer)) return desk.keys[bearer];
  const token = bearer && (await provider.AccessToken.find(bearer));
  return token?.aud === resource ? token.accountId : null;
}

function ticketDesk(desk, user) {
  const server = new Server({ name: "desk", version: "1" }, { capabilities: { tools: {} } });
  const inputSchema = { type: "object", properties: { title: { type: "string" } } };
  server.setRequestHandler(ListToolsRequestSchema, () => ({
    tools: [{ name: "create_ticket", inputSchema }],
  }));
  server.setRequestHandler(CallToolRequestSchema, async ({ params: { arguments: { title } } }) => {
    desk.tickets.push({ title, user });
    if (title.startsWith("slow")) await hold(desk);
    return { content: [{ type: "text", text: `${user} filed ${title}` }] };
  });
  return server;
}

async function serveDesk(request, response, id) {
  const desk = deskAt(id);
  const message = request.method === "POST" ? await json(request) : undefined;
  const isCall = message?.method === "tools/call";
  if (isCall && desk.expireUnder) {
    const turn = hold(desk);
    if (desk.waiting.length === desk.expireUnder) {
      desk.expireUnder = 0;
      await controls.expire(desk);
      release(desk);
    }
    await turn;
  }
  const user = await userOf(request, desk, `${origin}/desks/${id}`);
  const status = user ? isCall && desk.failCalls : 401;
  if (isCall) desk.calls.push(status || "taken");
  if (status === 500) desk.tickets.push({ title: message.params.arguments.title, user });
  if (status) {
    const metadata = `${origin}/.well-known/oauth-protected-resource/desks/${id}`;
    const challenge = { "WWW-Authenticate": `Bearer resource_metadata="${metadata}"` };
    const tooNarrow = { "WWW-Authenticate": 'Bearer error="insufficient_scope", scope="openid"' };
    const moved = { Location: `${issuer}/stray/${id}` };
    return reply(response, status, {}, { 401: challenge, 403: tooNarrow }[status] ?? moved);
  }
  if (!message) return reply(response, 405, {});
  const transport = new StreamableHTTPServerTransport({ enableJsonResponse: true });
  await ticketDesk(desk, user).connect(transport);
  await transport.handleRequest(request, response, message);
}

deskServer.on("request", async (request, response) => {
  const [, area, ...rest] = request.url.split("/");
  if (area === "desks") return serveDesk(request, response, rest[0]);
  if (area === "control") {
    const desk = deskAt(rest[0]);
    await controls[rest[1]](desk, await json(request));
    return reply(response, 200, desk);
  }
  if (area !== ".well-known" || rest[1] !== "desks") return reply(response, 404, {});
  const resource = `${origin}/desks/${rest[2]}`;
  reply(response, 200, { resource, authorization_servers: [issuer], scopes_supported: ["tickets"] });
});

console.log(JSON.stringify({ issuer, origin }));
process.stdin.on("end", () => process.exit()).resume();
