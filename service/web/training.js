// The list of training jobs, and which one is shown.

import { perform } from "./actions.js";
import { call, get } from "./api.js";
import { byId, make, showLinks } from "./dom.js";
import * as format from "./format.js";
import { drawJob, isPending, statusChip, subject } from "./job.js";
import { modelPoller } from "./model.js";
import { hear } from "./news.js";
import { Poller } from "./poller.js";
import { openRetrain } from "./retrain.js";
import { link } from "./route.js";

const MOST = 20;
// The list can be large, with figures for every stream, so progress is asked of the job at the queue's head alone.
const lister = new Poller(byId("training"), list, { every: 20 });
const watcher = new Poller(byId("training"), watch, { every: 1 });
let jobs = [];
let asked = "";

const shown = () => jobs.find(({ id }) => id === asked) ?? jobs[0];

export function openTraining(id) {
  asked = id;
  if (jobs.some((job) => job.id === id)) draw();
  lister.now();
}

async function list() {
  ({ jobs } = await get("v1/training/jobs", { limit: MOST }));
  draw();
  watcher.now();
}

async function watch() {
  const next = jobs.findLast(isPending);
  if (!next) return;
  const job = await get(`v1/training/jobs/${next.id}`);
  jobs = jobs.map((each) => (each.id === job.id && isPending(each) ? job : each));
  if (job.result?.promoted) modelPoller.now();
  draw();
}

function draw() {
  byId("no-jobs").hidden = jobs.length > 0;
  byId("jobs").hidden = !jobs.length;
  const links = jobs.map((data) => ({ href: link("training", data.id), current: data === shown(), data }));
  showLinks(byId("job-list"), links, (job) => [
    make("span.name", format.time(job.created_at)),
    statusChip(job),
    make("span.note", subject(job)),
  ]);
  if (jobs.length) drawJob(shown());
}

byId("retrain").addEventListener("click", ({ target }) => openRetrain(target));
byId("cancel-job").addEventListener("click", async ({ target }) => {
  await perform(target, () => call("DELETE", `v1/training/jobs/${shown().id}`));
  lister.now();
});
hear("model connected", () => lister.now());
