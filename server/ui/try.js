// The box in which the chosen model is tried.

import * as api from "./api.js";
import { byId, element, note, onSubmit } from "./dom.js";
import * as format from "./format.js";
import * as results from "./results.js";
import * as tensorText from "./tensors.js";

const BEST_LABELS = 5;

function addField(title, value, rows, className = "") {
  const field = element("textarea", { value, rows, className, required: true, spellcheck: false });
  byId("fields").append(element("label", {}, title, field));
  return field;
}

function linesOf(field) {
  return field.value.split("\n").filter((line) => line.trim());
}

// Each of these four adds a task's fields. It returns a function that reads them, and gives the
// request's `path` and `body`, and `show`, which turns the reply into nodes.

function embedForm(model) {
  const examples = [
    "A cat sleeps on the sofa.",
    "A kitten naps on the couch.",
    "Interest rates rose again.",
  ];
  const texts = addField("Texts to compare, one to a line", examples.join("\n"), 4);
  return () => {
    const input = linesOf(texts);
    return {
      path: "v1/embeddings",
      body: { model: model.name, input },
      show: (reply) => results.similarities(input, reply.data.map((item) => item.embedding)),
    };
  };
}

function rerankForm(model) {
  const examples = [
    "Dogs need a walk every day.",
    "Cats sleep for about 15 hours a day.",
    "A cat purrs when it is content.",
  ];
  const query = addField("Query", "How long do cats sleep?", 1);
  const texts = addField("Texts to rank, one to a line", examples.join("\n"), 4);
  return () => {
    const documents = linesOf(texts);
    return {
      path: "v1/rerank",
      body: { model: model.name, query: query.value, documents },
      show: (reply) =>
        results.bars("Ranking", reply.results.map((r) => [documents[r.index], r.relevance_score])),
    };
  };
}

function classifyForm(model) {
  const text = addField("Text to classify", "What a lovely day this has been.", 4);
  return () => ({
    path: `predict?model=${model.name}`,
    body: { inputs: text.value },
    show: (reply) => results.bars("Labels", reply.map((item) => [item.label, item.score])),
  });
}

function tensorForm(model) {
  const rows = model.inputs.length > 1 ? 2 : 4;
  const fields = model.inputs.map((spec) =>
    addField(`${spec.name}: ${format.tensorType(spec)}`, tensorText.example(spec), rows, "code")
  );
  const canRank = Boolean(model.labels) && model.steps.at(-1)?.op !== "top_k" &&
    model.outputs[0].dtype !== "int32";
  const ranks = element("input", { type: "checkbox", checked: canRank });
  if (canRank) byId("fields").append(element("label", {}, ranks, " Show the best labels"));
  return () => {
    const query = ranks.checked ? `?top_k=${Math.min(BEST_LABELS, model.labels.length)}` : "";
    const inputs = model.inputs.map((
      spec,
      i,
    ) => [spec.name, tensorText.read(spec, fields[i].value)]);
    return {
      path: `v1/models/${model.name}/infer${query}`,
      body: Object.fromEntries(inputs),
      show: results.tensors,
    };
  };
}

const FORMS = { embed: embedForm, rerank: rerankForm, classify: classifyForm, tensors: tensorForm };

let readForm;
let turn = 0; // counts tries and choices, so that a late reply is dropped

function clear(...nodes) {
  byId("result").replaceChildren(...nodes);
  byId("timing").textContent = "";
  byId("command").hidden = true;
  return ++turn;
}

function timing(headers) {
  const parts = [...(headers.get("Server-Timing") ?? "").matchAll(/dur=([\d.]+)/g)];
  const ms = parts.reduce((sum, part) => sum + Number(part[1]), 0);
  const cut = Number(headers.get("X-Truncated-Inputs"));
  return `Waiting and computing took ${format.duration(ms / 1000)}${
    cut ? `, with ${format.count(cut, "long text")} cut` : ""
  }.`;
}

async function run() {
  const ownTurn = clear();
  try {
    const { path, body, show } = readForm();
    byId("curl").textContent = api.curl(path, body);
    byId("copy").textContent = "Copy";
    byId("command").hidden = false;
    byId("timing").textContent = "Running…";
    const response = await api.post(path, body);
    const reply = await response.json();
    if (ownTurn !== turn) return;
    byId("result").replaceChildren(...show(reply));
    byId("timing").textContent = timing(response.headers);
  } catch (error) {
    if (ownTurn !== turn) return;
    byId("result").replaceChildren(element("p", { className: "error" }, error.message));
    byId("timing").textContent = "";
  }
}

/** The clipboard is closed to pages over plain HTTP, except on loopback. */
async function copy() {
  try {
    await navigator.clipboard.writeText(byId("curl").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(byId("curl"));
    byId("copy").textContent = "Selected";
  }
}

/** `model` is a description from the listing. */
export async function showModel(model) {
  const form = FORMS[format.task(model)];
  const ownTurn = clear(note("The result appears here, with the same request for curl."));
  byId("fields").replaceChildren();
  byId("run").disabled = true;
  byId("try").hidden = !form;
  if (!form) return;
  // The listing has no labels. If they cannot be fetched, the model is tried without them.
  const described = model.task
    ? model
    : await api.getJson(`v1/models/${model.name}`).catch(() => model);
  if (ownTurn !== turn) return;
  readForm = form(described);
  byId("run").disabled = false;
}

export function start() {
  const form = byId("try-form");
  onSubmit(form, run);
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  byId("copy").addEventListener("click", copy);
}
