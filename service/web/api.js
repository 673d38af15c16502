// Calls to the server. Paths are relative, so the page also works behind a proxy's prefix.

import { make } from "./dom.js";
import { askForKey, key } from "./key.js";

/** The server's own code and message. The status is 0 when it could not be reached. */
export class Refusal extends Error {
  constructor({ code, message }, status) {
    super(message);
    Object.assign(this, { code, status });
  }
}

export const nameOf = ({ symbol, timeframe }) => `${symbol}/${timeframe}`;
// The slash is encoded too, or the browser would resolve a symbol such as "..".
export const streamPath = (name) => `v1/streams/${encodeURIComponent(name)}`;

async function request(method, path, { query = {}, json, file } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined));
  const body = file ?? JSON.stringify(json);
  const type = body && { "Content-Type": file ? "application/octet-stream" : "application/json" };
  for (;;) {
    const headers = { ...type, ...(key() && { Authorization: `Bearer ${key()}` }) };
    const response = await fetch(search.size ? `${path}?${search}` : path, { method, headers, body }).catch(
      unreachable,
    );
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    if (error?.code === "unauthorized") await askForKey("That is not this server's key.");
    else if (error?.code === "forbidden") await askForKey(error.message);
    else throw new Refusal(error ?? { message: `The server answered ${response.status}.` }, response.status);
  }
}

function unreachable() {
  throw new Refusal({ message: "The server cannot be reached, or it closed the connection." }, 0);
}

export async function call(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json().catch(unreachable);
}

export const get = (path, query) => call("GET", path, { query });

/** Saves a reply as a file, by default under the server's name for it. A plain link could not carry the key. */
export async function download(method, path, options, name) {
  const response = await request(method, path, options);
  const href = URL.createObjectURL(await response.blob().catch(unreachable));
  make("a", { href, download: name ?? /filename="(.+)"/.exec(response.headers.get("Content-Disposition"))[1] }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
