// Snapshots: capture, download, upload, activate, roll back and delete.

import { confirm, formIn, onSubmit, openForm, perform } from "./actions.js";
import { call, download, get } from "./api.js";
import { byId, chip, make, show, table } from "./dom.js";
import * as format from "./format.js";
import { setModel } from "./model.js";
import { hear, tell } from "./news.js";
import { notify } from "./notices.js";
import { Poller } from "./poller.js";
import { go } from "./route.js";

const poller = new Poller(byId("snapshots"), load, { every: 10 });

export const openSnapshots = () => poller.now();

async function load() {
  const { snapshots } = await get("v1/snapshots");
  show(byId("snapshot-list"), snapshots, () =>
    table(["Snapshot", "Stored, UTC", "Streams", "Size", ""], snapshots.map(row)),
  );
}

function row(snapshot) {
  const { id, active, servable } = snapshot;
  const button = (verb, act, kind = "") =>
    make(`button.small.${kind}`, { ariaLabel: `${verb} ${id}`, onclick: ({ target }) => act(target) }, verb);
  return [
    [
      make("div.row", make("code", id), active && chip("Active", "good"), chip(format.capital(snapshot.source))),
      make("p.note", description(snapshot)),
    ],
    format.time(snapshot.created_at),
    format.number(snapshot.streams),
    format.size(snapshot.size),
    make(
      "div.row.end",
      !active && servable && button("Activate", () => activate(id)),
      button("Download", (target) => perform(target, () => download("GET", `v1/snapshots/${id}/download`))),
      !active && button("Delete", () => remove(id), "danger"),
    ),
  ];
}

/** An uploaded file's lineage may hold anything, so only its strings are shown. */
function description({ lineage, servable, layers, window, units, parameters }) {
  const names = [lineage.training?.streams].flat().filter((name) => typeof name === "string");
  const parent = typeof lineage.parent === "string" && lineage.parent.slice(0, 12);
  return [
    !servable && "A bare block: it cannot serve, but a job can start from it. ",
    parent && `From ${parent}. `,
    names.length && `Trained on ${format.listed(names)}. `,
    `${format.counted(layers, "layer")}, window ${window}, ${units} units, ${format.counted(parameters, "weight")}.`,
  ];
}

export function activate(id) {
  const text =
    "Every stream's forecasts and signals will come from it at once, with no test by the gate. You can roll back.";
  confirm({ question: `Activate ${id}?`, text, verb: "Activate" }, async () => {
    const { restored_streams: restored, ...active } = await call("POST", `v1/snapshots/${id}/activate`);
    setModel(active);
    tell("streams");
    notify(`${id} is serving${restored ? `, with ${format.counted(restored, "stream")} restored` : ""}.`);
  });
}

function rollBack() {
  const text = "The model that was active before this one serves again. Streams keep their bars.";
  confirm({ question: "Roll back?", text, verb: "Roll back" }, async () => {
    const active = await call("POST", "v1/model/rollback");
    setModel(active);
    notify(`Rolled back to ${active.snapshot}.`);
  });
}

function remove(id) {
  const text = "Its file is removed for good. Download it first if you may want it again.";
  confirm({ question: `Delete ${id}?`, text, verb: "Delete" }, async () => {
    await call("DELETE", `v1/snapshots/${id}`);
    notify(`Deleted ${id}.`);
    poller.now();
  });
}

export function uploadSnapshot(file) {
  go("snapshots");
  return perform(byId("upload"), async () => {
    const { id, active } = await call("POST", "v1/snapshots/upload", { file });
    notify(`Uploaded ${id}. It is ${active ? "the active model" : "stored, and not activated"}.`);
    poller.now();
  });
}

onSubmit(formIn("capture-dialog"), async (json) => {
  const { id, streams } = await call("POST", "v1/snapshots", { json });
  notify(`Captured ${id}, with ${format.counted(streams, "stream")}.`);
  poller.now();
});
byId("capture").addEventListener("click", () => openForm(formIn("capture-dialog")));
byId("roll-back").addEventListener("click", rollBack);
byId("upload").addEventListener("click", () => byId("snapshot-file").click());
byId("snapshot-file").addEventListener("change", async ({ target }) => {
  if (target.files.length) await uploadSnapshot(target.files[0]);
  target.value = ""; // so that choosing the same file again counts
});
hear("model connected", () => poller.now());
