// Starting a training job.

import { formIn, onSubmit, openForm, perform } from "./actions.js";
import { call, get } from "./api.js";
import { offerSnapshots } from "./model.js";
import { go } from "./route.js";

const form = formIn("retrain-dialog");

export function openRetrain(button, streams = "") {
  perform(button, async () => {
    const { snapshots } = await get("v1/snapshots");
    offerSnapshots(form.elements.base, snapshots, new Option("Scratch: random weights", "scratch"));
    openForm(form, { streams });
  });
}

onSubmit(form, async (json) => go("training", (await call("POST", "v1/training/jobs", { json })).id));
