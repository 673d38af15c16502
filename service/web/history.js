// Adding a history file: chosen in the dialog, or dropped anywhere on the page.

import { formIn, onSubmit, openForm } from "./actions.js";
import { call, nameOf, Refusal } from "./api.js";
import * as format from "./format.js";
import { tell } from "./news.js";
import { notify } from "./notices.js";
import { go } from "./route.js";
import { uploadSnapshot } from "./snapshots.js";

// The field that settles each of the reader's refusals.
const REMEDIES = {
  ambiguous_date: "time_format",
  unknown_time: "time_format",
  ambiguous_number: "decimal",
  unknown_columns: "columns",
  repeated_times: "columns",
  history_rescaled: "replace",
  invalid_symbol: "symbol",
  invalid_timeframe: "timeframe",
  unknown_timeframe: "timeframe",
  wrong_timeframe: "timeframe",
  invalid_timezone: "timezone",
};
const form = formIn("history-dialog");
let guess = "";

/** From the file's name, unless the user has typed one. */
function guessSymbol() {
  const { file, symbol } = form.elements;
  if (symbol.value && symbol.value !== guess) return;
  symbol.value = guess = file.files[0]?.name.split(/[_,. ]|-\d/)[0] ?? "";
}

async function add({ file, ...query }) {
  const reply = await call("POST", "v1/bars", { query, file });
  const names = [...new Set([...reply.forecasts, ...(reply.previews ?? [])].map(nameOf))];
  if (names.length) {
    notify(outcome(names, reply), reply.skipped ? "warn" : "good");
    go("streams", names[0]);
    tell("streams");
  }
  if (!reply.errors.length && names.length) return;
  const messages = reply.errors.length ? reply.errors.map((error) => error.message) : [outcome([file.name], reply)];
  const stored = names.length ? [`${format.counted(names.length, "stream")} stored, but not these:`] : [];
  throw new Refusal({ code: reply.errors[0]?.code, message: [...stored, ...new Set(messages)].slice(0, 5).join("\n") });
}

function outcome(names, reply) {
  const others = ["revised", "unchanged", "skipped"].filter((kind) => reply[kind]);
  const counts = [
    `${format.counted(reply.added, "bar")} added`,
    ...others.map((kind) => `${format.number(reply[kind])} ${kind}`),
  ];
  return [`${format.listed(names)}: ${counts.join(", ")}.`, ...(reply.problems ?? [])].join("\n");
}

function pointToRemedy({ code }) {
  const field = form.elements[REMEDIES[code]];
  if (field?.closest("details")) field.closest("details").open = true;
  field?.focus();
}

function dropped({ files }) {
  const open = document.querySelector("dialog[open]");
  if (!files.length || (open && !open.contains(form))) return;
  if (files.length > 1) return notify("Drop one file at a time.", "warn");
  if (/\.(safetensors|net)$/i.test(files[0].name)) return uploadSnapshot(files[0]);
  if (!open) openForm(form);
  form.elements.file.files = files;
  guessSymbol();
  form.elements.symbol.focus();
}

onSubmit(form, add, pointToRemedy);
form.elements.file.addEventListener("change", guessSymbol);
for (const button of document.querySelectorAll("[data-add-history]")) {
  button.addEventListener("click", () => openForm(form));
}
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") dropped(event.dataTransfer);
  });
}
