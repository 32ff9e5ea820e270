// Requests to the console's server, with the token from the page's own address.

const token = new URLSearchParams(location.search).get("token");
// A read over a dead tunnel never ends by itself. A decision waits: its server may start slowly.
const READ_TIMEOUT_MS = 60000;

async function request(path, options) {
  let response;
  try {
    const headers = { Authorization: `Bearer ${token}` };
    response = await fetch(`/api/${path}`, { ...options, headers });
  } catch {
    throw new Error("The console cannot be reached, so this page may be out of date. Is it still running?");
  }
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.status === 204 ? null : response.json();
}

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, v]) => v));
export const get = (path, values = {}) => request(`${path}?${query(values)}`, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
export const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });
