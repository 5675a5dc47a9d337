// Numbers and descriptions in words.

/** Keeps three significant digits, and every digit before the point. */
export function number(value) {
  const rounded = Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3));
  return rounded.toLocaleString("en", { maximumFractionDigits: 6 });
}

export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = value < 1 ? 0 : Math.floor(Math.log2(value) / 10);
  return `${number(value / 1024 ** power)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds === Infinity) return "∞";
  return seconds < 1 ? `${number(seconds * 1000)} ms` : `${number(seconds)} s`;
}

/** Of a tensor or its spec. */
export function tensorType({ dtype, shape }) {
  return shape ? `${dtype} [${shape.map((n) => n < 0 ? "any" : n).join(", ")}]` : dtype;
}

export function task(model) {
  return model.task ?? (model.outputs.length ? "tensors" : "weights");
}

/** Those of the model's packed weights, the most frequent first. */
export function precisions(model) {
  const all = model.tensors.map((tensor) => tensor.precision).filter(Boolean);
  const uses = (precision) => all.filter((other) => other === precision).length;
  return [...new Set(all)].sort((a, b) => uses(b) - uses(a));
}
