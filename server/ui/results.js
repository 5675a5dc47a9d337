// Replies as tables. Each function returns a list of nodes.

import { element, note } from "./dom.js";
import * as format from "./format.js";

const MOST_ROWS = 20;
const MOST_COLUMNS = 64;

function table(className, caption, rows) {
  const body = element("tbody", {}, ...rows.map((cells) => element("tr", {}, ...cells)));
  const made = element("table", { className }, body);
  return [element("h3", {}, caption), element("div", { className: "scrolls" }, made)];
}

function heading(scope, text) {
  return element("th", { scope, title: text }, text);
}

function noteIfCut(shown, total, noun) {
  return total > shown
    ? [note(`These are the first ${shown} of ${format.count(total, noun)}.`)]
    : [];
}

/** JSON has null for NaN and the infinities. */
function digits(value) {
  if (value === null) return "not finite";
  const isKept = Number.isInteger(value) || Math.abs(value) >= 10000;
  return String(isKept ? value : Number(value.toPrecision(5)));
}

/** Small scores keep two digits, since they decide the order. */
function scoreDigits(score) {
  if (!score) return digits(score);
  return Math.abs(score) < 0.001 ? score.toExponential(1) : score.toFixed(3);
}

/** The style sheet turns a share, from 0 to 1, into a length or a shade. */
function shaded(node, share) {
  node.style.setProperty("--share", Math.max(0, share));
  return node;
}

/** Each item is a text and its score. Bars span 0 to 1, or more if the scores do. */
export function bars(caption, items) {
  const shown = items.slice(0, MOST_ROWS);
  const scores = shown.map(([, score]) => score ?? 0);
  const low = Math.min(0, ...scores);
  const high = Math.max(1, ...scores);
  const rows = shown.map(([text, score], i) => [
    heading("row", text ?? "no label"),
    element(
      "td",
      {},
      shaded(element("div", { className: "bar" }), (scores[i] - low) / (high - low)),
    ),
    element("td", {}, scoreDigits(score)),
  ]);
  return [...table("bars", caption, rows), ...noteIfCut(MOST_ROWS, items.length, "result")];
}

/** The embeddings have a length of 1, so their products are cosines. */
export function similarities(texts, embeddings) {
  const shown = embeddings.slice(0, MOST_ROWS);
  const cell = (a, b) => {
    const cosine = a.reduce((sum, value, i) => sum + value * b[i], 0);
    return shaded(element("td", {}, cosine.toFixed(2).replace("-0.00", "0.00")), cosine);
  };
  const rows = [
    [element("td"), ...shown.map((_, i) => heading("col", `${i + 1}`))],
    ...shown.map((
      a,
      i,
    ) => [heading("row", `${i + 1}. ${texts[i]}`), ...shown.map((b) => cell(a, b))]),
  ];
  return [
    ...table("similarities", "Cosine similarity", rows),
    ...noteIfCut(MOST_ROWS, texts.length, "text"),
    note(`Each text became ${format.count(embeddings[0].length, "number")}.`),
  ];
}

/** The rows of a tensor's data, along its last axis. */
function rowsOf(data, rank) {
  return rank > 1 ? data.flat(rank - 2) : [[data].flat()];
}

function numbers(name, tensor) {
  const all = rowsOf(tensor.data, tensor.shape.length);
  const rows = all.slice(0, MOST_ROWS).map((row) =>
    row.slice(0, MOST_COLUMNS).map((value) => element("td", {}, digits(value)))
  );
  const parameters = ["scale", "zero_point"].filter((key) => key in tensor);
  return [
    ...table("numbers", `${name}: ${format.tensorType(tensor)}`, rows),
    ...noteIfCut(MOST_ROWS, all.length, "row"),
    ...noteIfCut(MOST_COLUMNS, all[0]?.length, "column"),
    ...parameters.map((key) =>
      note(`${key}: ${[tensor[key]].flat().slice(0, MOST_COLUMNS).join(", ")}`)
    ),
  ];
}

function labelledRows(labels, values) {
  const names = rowsOf(labels, values.shape.length);
  const rows = rowsOf(values.data, values.shape.length);
  const tables = rows.slice(0, MOST_ROWS).flatMap((row, r) =>
    bars(
      rows.length > 1 ? `Labels of row ${r + 1}` : "Labels",
      row.map((score, i) => [names[r][i], score]),
    )
  );
  return [...tables, ...noteIfCut(MOST_ROWS, rows.length, "row")];
}

/** A reply of `infer`. */
export function tensors(reply) {
  const { labels, values, indices: _, ...others } = reply;
  const isRanking = Array.isArray(labels) && values;
  const rest = Object.entries(isRanking ? others : reply).flatMap(([name, value]) =>
    value.shape ? numbers(name, value) : [note(`${name}: ${JSON.stringify(value)}`)]
  );
  return isRanking ? [...labelledRows(labels, values), ...rest] : rest;
}
