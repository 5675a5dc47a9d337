// The list of models. Its rows are radio buttons, so it is one tab stop and the arrow keys work.

import { byId, element, setText } from "./dom.js";
import * as format from "./format.js";

const ROWS_AT_A_TIME = 100;

let entries = [];
let rowLimit = ROWS_AT_A_TIME;
let chosenName;
let usage = new Map();

function row({ model, facts }) {
  const { name, warnings } = model;
  const details = element("small", { className: "muted" }, facts);
  if (warnings.length) {
    details.append(
      " ",
      element("span", { className: "badge" }, format.count(warnings.length, "warning")),
    );
  }
  return element(
    "label",
    {},
    element("input", { type: "radio", name: "model", value: name, checked: name === chosenName }),
    element("b", { title: name }, name),
    element("small", { className: "mean muted", title: "Mean latency" }),
    details,
  );
}

function radios() {
  return [...byId("models").querySelectorAll("input")];
}

function draw() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matches = entries.filter((entry) => words.every((word) => entry.searched.includes(word)));
  const focused = radios().find((radio) => radio === document.activeElement);
  byId("models").replaceChildren(...matches.slice(0, rowLimit).map(row));
  radios().find((radio) => radio.value === focused?.value)?.focus();
  byId("more").hidden = matches.length <= rowLimit;
  const share = matches.length < entries.length ? `${format.number(matches.length)} of ` : "";
  setText(byId("model-count"), share + format.number(entries.length));
  showLatencies(usage);
}

export function showModels(models) {
  entries = models.map((model) => {
    const [task, precision] = [format.task(model), format.precisions(model)[0]];
    const facts = [task, format.bytes(model.bytes), precision].filter(Boolean);
    const searched = [model.name, task, precision, model.warnings.length ? "warnings" : ""];
    return { model, facts: facts.join(" · "), searched: searched.join(" ").toLowerCase() };
  });
  draw();
}

export function showChoice(name) {
  chosenName = name;
  for (const radio of radios()) radio.checked = radio.value === name;
}

export function showLatencies(usageByModel) {
  usage = usageByModel;
  for (const radio of radios()) {
    const used = usage.get(radio.value);
    const mean = used?.calls ? format.duration(used.seconds / used.calls) : "";
    setText(radio.parentElement.querySelector(".mean"), mean);
  }
}

/** `onChoice` is given a model's name. */
export function start(onChoice) {
  byId("models").addEventListener("change", (event) => onChoice(event.target.value));
  byId("filter").addEventListener("input", () => {
    rowLimit = ROWS_AT_A_TIME;
    byId("list").scrollTop = 0;
    draw();
  });
  byId("more").addEventListener("click", () => {
    rowLimit += ROWS_AT_A_TIME;
    draw();
    radios()[rowLimit - ROWS_AT_A_TIME].focus();
  });
}
