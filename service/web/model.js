// The active model, which the header shows on every page, and the choice of a snapshot in a form.

import { get } from "./api.js";
import { byId, make, show } from "./dom.js";
import * as format from "./format.js";
import { connect } from "./live.js";
import { hear, tell } from "./news.js";
import { Poller } from "./poller.js";

export let model = null;

export const modelPoller = new Poller(document.body, async () => setModel(await get("v1/model")), {
  every: 10,
  gap: 2,
});

export function setModel(active) {
  const before = model;
  model = active;
  show(byId("model"), model, ({ snapshot, device }) =>
    make("span", { title: device }, "Model ", make("code", snapshot)),
  );
  byId("bars-needed").textContent =
    `Signals start after ${format.counted(model.warmup_bars, "bar")}, ` +
    `and forecasts improve up to ${format.number(model.recommended_bars)}.`;
  if (!before) connect(); // only now is the key known to be right
  if (before?.snapshot !== model.snapshot) tell("model");
}

/** Lists the active model first, then the other snapshots. A choice that is still there stays. */
export function offerSnapshots(select, snapshots, ...more) {
  const chosen = select.value;
  const others = snapshots.filter((snapshot) => !snapshot.active);
  const options = others.map(({ id, source }) => new Option(`${id}, ${source}`, id));
  select.replaceChildren(new Option("The active model", ""), ...options, ...more);
  select.value = chosen;
  select.selectedIndex = Math.max(select.selectedIndex, 0);
}

hear("connected", () => modelPoller.soon());
hear("forecast", (forecast) => forecast.snapshot !== model.snapshot && modelPoller.soon());
