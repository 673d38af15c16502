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

const MOST = 50;
const poller = new Poller(byId("training"), load, { every: 10 });
let asked = "";
let shown = null;

export function openTraining(id) {
  asked = id;
  poller.now();
}

async function load() {
  const { jobs } = await get("v1/training/jobs", { limit: MOST });
  const job = jobs.find(({ id }) => id === asked) ?? jobs[0];
  byId("no-jobs").hidden = Boolean(job);
  byId("jobs").hidden = !job;
  if (!job) return;
  if (job.result?.promoted && isPending(shown ?? job)) modelPoller.now();
  shown = job;
  const links = jobs.map((data) => ({ href: link("training", data.id), current: data === job, data }));
  showLinks(byId("job-list"), links, (each) => [
    make("span.name", format.time(each.created_at)),
    statusChip(each),
    make("span.note", subject(each)),
  ]);
  drawJob(job);
  if (jobs.some(isPending)) return 1;
}

byId("retrain").addEventListener("click", ({ target }) => openRetrain(target));
byId("cancel-job").addEventListener("click", async ({ target }) => {
  await perform(target, () => call("DELETE", `v1/training/jobs/${shown.id}`));
  poller.now();
});
hear("model connected", () => poller.now());
