// The server has no setting for Slack's address.
const send = globalThis.fetch;
globalThis.fetch = (url, options) => {
  const { pathname, search } = new URL(url);
  return send(process.env.STAND_IN + pathname + search, options);
};
