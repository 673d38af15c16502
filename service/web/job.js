// One training job: its progress, its loss curves and the gate's verdict.

import { byId, chip, facts, make, show, table } from "./dom.js";
import * as format from "./format.js";
import { model } from "./model.js";
import { colour, plot } from "./plot.js";
import { activate } from "./snapshots.js";

const MOST_STREAMS = 200;
const CAUSES = { request: "Requested", schedule: "Scheduled", drift: "Set off by drift" };
const STAGES = { features: "Preparing the bars", training: "Training", gate: "At the gate" };

export const isPending = (job) => ["queued", "running"].includes(job.status);
export const subject = ({ request }) => (request.streams ? format.listed(request.streams) : "All streams");

/** A job that ran to its end is named by what the gate said: "succeeded" would read as a better model. */
export function statusChip({ status, progress, result }) {
  if (status === "running") return chip(`Running ${format.percent(progress, 0)}`, "busy");
  if (status !== "succeeded") return chip(format.capital(status), status === "failed" ? "bad" : "");
  if (result.promoted) return chip("Promoted", "good");
  return result.passed ? chip("Passed", "good") : chip("Rejected", "warn");
}

export function drawJob(job) {
  byId("cancel-job").hidden = !isPending(job);
  byId("curves").hidden = !job.curve.length;
  show(byId("job-title"), job, () => [make("h2", subject(job)), statusChip(job)]);
  show(byId("job-summary"), [job, model.snapshot], () => summary(job));
  show(byId("job-gate"), job.result?.streams ?? [], gate);
  if (!job.curve.length) return;
  const best = job.curve.reduce((best, point) => (point.validation_loss < best.validation_loss ? point : best));
  plot(byId("validation_loss"), () => curve(job, "validation_loss", "accent", [best]));
  plot(byId("train_loss"), () => curve(job, "train_loss", "quiet", []));
}

function summary(job) {
  const { request, result } = job;
  const seconds = job.started_at && job.finished_at && (new Date(job.finished_at) - new Date(job.started_at)) / 1000;
  const tone = job.status === "failed" ? "bad" : result?.passed ? "good" : "";
  return [
    isPending(job) && progress(job),
    result && make(`p.callout.verdict.${tone}`, result.reason),
    facts([
      [CAUSES[job.cause], `${format.time(job.created_at)} UTC`],
      seconds && ["Took", `${format.number(seconds)} s`],
      ["Started from", make("code", request.base)],
      result?.snapshot && ["Candidate", make("code", result.snapshot)],
      result?.candidate_loss && ["Its loss", format.number(result.candidate_loss, 4)],
      result?.incumbent_loss && ["Incumbent's loss", format.number(result.incumbent_loss, 4)],
    ]),
    result?.snapshot && !result.promoted && result.snapshot !== model.snapshot && byHand(result),
  ];
}

function progress({ status, stage, step, steps, progress: value }) {
  const count = stage === "training" ? `: step ${format.number(step)} of at most ${format.number(steps)}` : "";
  const text = status === "queued" ? "Waiting for its turn" : STAGES[stage] + count;
  return make("label.note", text, make("progress", { value }));
}

function byHand({ snapshot, passed }) {
  return make(
    "div",
    make("button", { onclick: () => activate(snapshot) }, passed ? "Activate it" : "Activate it anyway"),
  );
}

function curve(job, loss, tone, ringed) {
  const at = (points) => ({ x: points.map((point) => point.step), y: points.map((point) => point[loss]) });
  const last = isPending(job) ? job.steps : Math.max(job.curve.at(-1).step, 1);
  const hovertemplate = "%{y:.5f} at step %{x}<extra></extra>";
  const ring = { symbol: "circle-open", size: 13, color: colour("text") };
  return {
    data: [
      { ...at(job.curve), mode: "lines+markers", line: { color: colour(tone) }, marker: { size: 4 }, hovertemplate },
      { ...at(ringed), mode: "markers", marker: ring, hoverinfo: "skip" },
    ],
    layout: {
      showlegend: false,
      xaxis: { title: { text: "step", standoff: 4 }, range: [-0.03 * last, 1.03 * last] },
      yaxis: { rangemode: "nonnegative" },
    },
  };
}

/** The worst first, so that a harmed stream is never among those cut off. */
function gate(streams) {
  const row = (each) => [
    each.stream,
    [each.harmed && [chip("Harmed", "bad"), " "], format.change(each.gain)],
    format.number(each.forecasts),
    format.number(each.incumbent_loss, 4),
    format.number(each.candidate_loss, 4),
    each.trained ? "trained on" : "checked for harm",
  ];
  const shown = streams.toSorted((a, b) => b.harmed - a.harmed || a.gain - b.gain).slice(0, MOST_STREAMS);
  const cut =
    streams.length > MOST_STREAMS ? ` These are the worst ${MOST_STREAMS} of ${format.number(streams.length)}.` : "";
  return (
    streams.length && [
      make("h3", "The gate, by stream"),
      table(["Stream", "Loss saved", "Forecasts", "Incumbent's loss", "Candidate's loss", "Role"], shown.map(row)),
      make("p.note", `A lower loss means better intervals. It does not show a profit: a backtest can.${cut}`),
    ]
  );
}
