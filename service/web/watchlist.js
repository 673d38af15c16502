// The list of streams. The server filters it and sends the first few, and the socket keeps those up to date.

import { get, nameOf } from "./api.js";
import { byId, chip, make, showLinks } from "./dom.js";
import * as format from "./format.js";
import { follow } from "./live.js";
import { hear } from "./news.js";
import { Poller } from "./poller.js";
import { link } from "./route.js";
import { actionChip, doubts } from "./signal.js";
import { choose, chosen } from "./stream.js";

const MOST = 100;
const poller = new Poller(byId("streams"), load, { every: 30, gap: 3 });
const filter = byId("filter");
let listed = new Map();
let frame = 0;

export function openStreams(name) {
  choose(name || chosen);
  draw();
  poller.soon();
}

async function load() {
  const search = filter.value.trim();
  const { streams, total } = await get("v1/streams", { search, limit: MOST });
  const isEverything = !search && total <= MOST;
  listed = new Map(streams.map((stream) => [nameOf(stream), stream]));
  follow("list", isEverything ? ["*"] : [...listed.keys()]); // "*" also tells of a new stream
  byId("welcome").hidden = Boolean(total || search);
  byId("desk").hidden = !byId("welcome").hidden;
  const count = `${format.counted(total, "stream")}${search ? " found" : ""}`;
  byId("stream-count").textContent = total > MOST ? `The first ${MOST} of ${count}: filter for others` : count;
  if (!chosen && total) choose(nameOf(streams[0]));
  draw();
}

function draw() {
  frame = 0;
  const links = [...listed].map(([name, data]) => ({ href: link("streams", name), current: name === chosen, data }));
  showLinks(byId("watchlist"), links, ({ symbol, timeframe, forecast }) => [
    make("span.name", make("bdi", symbol), " ", make("span.quiet", timeframe)),
    make("span.figure", format.price(forecast?.close)),
    make(
      "span.row",
      forecast?.ready && actionChip(forecast),
      doubts(forecast).map(([label]) => chip(label, "warn")),
    ),
  ]);
}

/** A pushed forecast never says `stale`, so the flag stays until the server has been asked again. */
function update(forecast) {
  const stream = listed.get(nameOf(forecast));
  const wasStale = stream?.forecast?.flags.includes("stale");
  if (!stream || wasStale) poller.soon();
  if (!stream) return;
  stream.forecast = wasStale ? { ...forecast, flags: [...forecast.flags, "stale"] } : forecast;
  frame ||= requestAnimationFrame(draw);
}

filter.addEventListener("input", () => poller.now());
filter.addEventListener("keydown", (event) => {
  if (event.key === "Enter") byId("watchlist").firstChild?.click();
  if (event.key === "ArrowDown") byId("watchlist").firstChild?.focus();
});
hear("forecast", update);
hear("streams model connected", () => poller.now());
