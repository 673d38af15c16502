// The WebSocket, which brings forecasts as they are issued, and opens itself again when it is lost.

import { byId, chip } from "./dom.js";
import { key } from "./key.js";
import { tell } from "./news.js";

const FIRST_WAIT_MS = 500;
const LONGEST_WAIT_MS = 5000;
const wanted = new Map();
let socket = null;
let subscribed = new Set();

/** Sets which streams one part of the page wants to hear of. "*" is all of them. */
export function follow(part, names) {
  wanted.set(part, names);
  subscribe();
}

function subscribe() {
  if (socket?.readyState !== WebSocket.OPEN) return;
  const names = new Set([...wanted.values()].flat());
  const subscribe = [...names].filter((name) => !subscribed.has(name));
  const unsubscribe = [...subscribed].filter((name) => !names.has(name));
  if (subscribe.length || unsubscribe.length) socket.send(JSON.stringify({ subscribe, unsubscribe }));
  subscribed = names;
}

export function connect(wait = FIRST_WAIT_MS) {
  const address = new URL("v1/ws", location.href).href.replace(/^http/, "ws");
  const encoded = btoa(key()).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  socket = new WebSocket(address, encoded ? ["bearer", encoded] : []);
  socket.onopen = () => {
    wait = FIRST_WAIT_MS;
    subscribed = new Set();
    subscribe();
    byId("connection").replaceChildren(chip("Connected", "good"));
    tell("connected");
  };
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.signal) tell("forecast", message);
  };
  socket.onclose = () => {
    if (wait === FIRST_WAIT_MS) byId("connection").replaceChildren(chip("Offline: figures may be old", "bad"));
    setTimeout(connect, wait, Math.min(2 * wait, LONGEST_WAIT_MS));
  };
}
