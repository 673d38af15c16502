// Buttons, forms and confirmations: busy while the server works, and showing its message when it refuses.

import { Refusal } from "./api.js";
import { byId } from "./dom.js";
import { notify } from "./notices.js";

/** Runs `work` unless the button is busy already. It is not disabled, since that would drop the focus. */
export async function perform(button, work, refused = (error) => notify(error.message, "bad")) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    refused(error);
  } finally {
    button.ariaBusy = null;
  }
}

/** A form's fields as the API takes them, leaving out the empty ones. */
function valuesOf(form) {
  const fields = [...form.elements].filter((field) => field.name && field.value.trim());
  return Object.fromEntries(fields.map((field) => [field.name, valueOf(field)]));
}

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if (field.type === "number") return field.valueAsNumber;
  if (field.type === "file") return field.files[0];
  if (field.type === "textarea") return field.value.split("\n").filter((line) => line.trim());
  if (field.type === "date") return `${field.value}T${field.name === "to" ? "23:59:59" : "00:00:00"}Z`;
  return field.value.trim();
}

/** Gives `work` the form's values. If the form is in a dialog, that closes once the work is done. */
export function onSubmit(form, work, refused = () => {}) {
  const problem = form.querySelector(".problem");
  const dialog = form.closest("dialog");
  const run = async () => {
    problem.textContent = "";
    await work(valuesOf(form));
    dialog?.close();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    perform(form.querySelector(".primary"), run, (error) => {
      if (!form.checkVisibility()) return notify(error.message, "bad");
      problem.textContent = error.message;
      refused(error);
      form.lastElementChild.scrollIntoView({ block: "nearest" });
    });
  };
}

/** Opens a form's dialog afresh, with these values. */
export function openForm(form, values = {}) {
  form.reset();
  form.querySelector(".problem").textContent = "";
  for (const [name, value] of Object.entries(values)) {
    form.elements[name][typeof value === "boolean" ? "checked" : "value"] = value;
  }
  form.closest("dialog").showModal();
}

export const formIn = (dialog) => byId(dialog).querySelector("form");

export function confirm({ question, text, verb }, work) {
  byId("confirm-heading").textContent = question;
  byId("confirm-text").textContent = text;
  byId("confirm").textContent = verb;
  byId("confirm").classList.toggle("danger", verb === "Delete");
  onSubmit(formIn("confirm-dialog"), work);
  openForm(formIn("confirm-dialog"));
}

for (const button of document.querySelectorAll("[data-close]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
