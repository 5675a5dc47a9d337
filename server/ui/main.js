// Polls the server, keeps the chosen model, and joins the parts of the page.

import * as api from "./api.js";
import { chart, SPAN_MS } from "./chart.js";
import { byId, element, onSubmit, setText } from "./dom.js";
import * as format from "./format.js";
import * as list from "./list.js";
import * as metrics from "./metrics.js";
import * as tryBox from "./try.js";
import * as upload from "./upload.js";

const POLL_MS = 2000;
const REST_PER_SCRAPE = 10; // a slow scrape is followed by a rest this many times as long

let models = new Map();
let chosen; // a description
let reading; // the latest from /metrics
let scrapeMs = 0; // how long it took
let listedCatalog; // its `catalog` when the models were listed
let points = [];

// ---- Charts ----

function latencyChart(id, latencyOf) {
  return chart(byId(id), format.duration, [
    { name: "mean", value: (point) => latencyOf(point)?.mean },
    { name: "99% within", value: (point) => latencyOf(point)?.p99 },
  ]);
}

const charts = [
  chart(byId("requests"), format.number, [
    { name: "per second", value: (point) => point.requests },
    { name: "failed", value: (point) => point.failures },
  ]),
  latencyChart("latency", (point) => point.latency),
  chart(byId("queue"), format.number, [{ name: "waiting", value: (point) => point.queue }]),
  chart(byId("memory"), format.bytes, [
    { name: "process", value: (point) => point.residentBytes },
    { name: "models", value: (point) => point.modelBytes },
  ], 1024),
];
const modelChart = latencyChart("model-latency", (point) => point.latencies.get(chosen?.name));

/** The model's figures cover all its calls, so that it has some even if it is idle now. */
function drawCharts() {
  for (const draw of charts) draw(points);
  const usage = reading.usage.get(chosen?.name);
  const latency = metrics.latency(usage, reading.bounds);
  modelChart(points, [latency?.mean, latency?.p99]);
  const caption = latency
    ? `The figures are for ${format.count(usage.calls, "call")} so far.`
    : "No calls yet. Run the model to see its latency.";
  setText(byId("model-totals"), caption);
}

// ---- The chosen model, whose name is the fragment of the address ----

function showFacts(model) {
  const ports = (specs) =>
    specs.map((spec) => `${spec.name}: ${format.tensorType(spec)}`).join("\n");
  const [precision, ...rarer] = format.precisions(model);
  const facts = Object.entries({
    Task: format.task(model),
    Size: format.bytes(model.bytes),
    Precision: rarer.length ? `${precision}, with some ${rarer.join(" and ")}` : precision,
    Takes: model.task
      ? `texts of up to ${format.count(model.max_tokens, "token")}`
      : ports(model.inputs),
    Gives: ports(model.outputs),
  }).filter(([, text]) => text);
  byId("model-name").textContent = model.name;
  byId("facts").replaceChildren(
    ...facts.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]),
  );
  byId("warnings").replaceChildren(...model.warnings.map((text) => element("li", {}, text)));
}

function choose(name) {
  const before = chosen;
  chosen = models.get(name) ?? models.values().next().value;
  byId("model").hidden = !chosen;
  byId("no-model").hidden = Boolean(chosen);
  if (!chosen) return;
  history.replaceState(null, "", `#${chosen.name}`);
  list.showChoice(chosen.name);
  showFacts(chosen);
  drawCharts();
  if (chosen.name !== before?.name || chosen.checksum !== before.checksum) tryBox.showModel(chosen);
}

// ---- Polling ----

function askForKey(reason) {
  byId("key-form").hidden = false;
  byId("key-reason").textContent = reason;
  byId("key").focus();
}

function showConnection(text, className) {
  setText(byId("connection"), text);
  byId("connection").className = className;
}

async function loadModels() {
  const [about, listing] = await Promise.all([
    api.getJson(""),
    api.getJson("v1/models?labels=false"),
  ]);
  byId("about").textContent = `${about.version} · ${about.isa}`;
  byId("change-key").hidden = !api.hasKey();
  byId("weak-key").hidden = !api.hasKey();
  upload.allow(about.may_change);
  models = new Map(listing.models.map((model) => [model.name, model]));
  list.showModels(listing.models);
  choose(location.hash.slice(1));
}

async function update() {
  const time = performance.now();
  const earlier = time - reading?.time < SPAN_MS ? reading : undefined;
  reading = { ...metrics.parse(await (await api.get("metrics")).text()), time };
  points = [
    ...points.filter((point) => time - point.time <= SPAN_MS),
    metrics.point(reading, earlier),
  ];
  scrapeMs = performance.now() - time;
  if (reading.catalog !== listedCatalog) await loadModels();
  listedCatalog = reading.catalog;
  list.showLatencies(reading.usage);
  drawCharts();
}

let timer;
let updating; // the promise of an update that is under way

/** A hidden tab does not poll, and nor does one whose key is refused. */
async function poll() {
  clearTimeout(timer);
  if (updating || document.hidden) return;
  updating = update().catch((thrown) => thrown);
  const error = await updating;
  updating = undefined;
  if (error?.status === 401) {
    document.querySelector("main").hidden = true;
    showConnection("", "");
    askForKey(
      api.hasKey() ? "The server does not know that key." : "This server needs an API key.",
    );
    return;
  }
  if (!error) document.querySelector("main").hidden = false;
  showConnection(error?.message ?? "Live", error ? "error" : "live");
  timer = setTimeout(poll, Math.min(Math.max(POLL_MS, REST_PER_SCRAPE * scrapeMs), SPAN_MS / 4));
}

async function useKey() {
  await updating; // its answers are to the old key
  api.setKey(byId("key").value.trim());
  byId("key").value = "";
  byId("key-form").hidden = true;
  listedCatalog = undefined;
  poll();
}

async function showUpload(name) {
  await loadModels();
  choose(name);
}

list.start(choose);
tryBox.start();
upload.start((name) => models.get(name), showUpload);
onSubmit(byId("key-form"), useKey);
byId("change-key").addEventListener("click", () => askForKey("Leave it empty to forget the key."));
byId("admin-key").addEventListener("click", () => askForKey("An admin key allows uploads too."));
addEventListener("hashchange", () => models.size && choose(location.hash.slice(1)));
document.addEventListener("visibilitychange", poll);
poll();
