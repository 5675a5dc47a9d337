// Reading /metrics, and what happened between two readings.

const SERIES =
  /^(q8d_(?:requests_total|call_duration|model_|queue_depth|memory_used)\w*|process_\w+)(?:\{(.*)\})? (\S+)$/gm;

function noUsage() {
  return { requests: 0, failures: 0, calls: 0, seconds: 0, buckets: [] };
}

function label(labels, name) {
  const start = labels.indexOf(`${name}="`) + name.length + 2;
  return labels.slice(start, labels.indexOf('"', start));
}

/** Only these are counted, which leaves out probes, scrapes and the page's own polling. */
function isComputing(labels) {
  return label(labels, "method") === "POST" && !labels.includes('route="/v2/repository');
}

/**
 * `usage` has the totals of each model, and under "" those of no model. Its buckets are cumulative,
 * and end at `bounds`. `catalog` differs whenever the list of models does.
 */
export function parse(text) {
  const reading = { usage: new Map(), bounds: [], catalog: "" };
  let modelCount = 0;
  const usageOf = (labels) => {
    const model = label(labels, "model");
    if (!reading.usage.has(model)) reading.usage.set(model, noUsage());
    return reading.usage.get(model);
  };
  for (const [, name, labels, digits] of text.matchAll(SERIES)) {
    const value = Number(digits);
    if (name === "q8d_call_duration_seconds_bucket") {
      const index = usageOf(labels).buckets.push(value) - 1;
      reading.bounds[index] ??= Number(label(labels, "le").replace("Inf", "Infinity"));
    } else if (name === "q8d_call_duration_seconds_sum") {
      usageOf(labels).seconds = value;
    } else if (name === "q8d_call_duration_seconds_count") {
      usageOf(labels).calls = value;
    } else if (name === "q8d_requests_total" && isComputing(labels)) {
      usageOf(labels).requests += value;
      if (Number(label(labels, "status")) >= 400) usageOf(labels).failures += value;
    } else if (name === "q8d_model_memory_bytes") {
      modelCount++;
    } else if (name === "q8d_model_loads_total") {
      reading.catalog += `${value} `;
    } else if (name === "q8d_queue_depth") {
      reading.queue = value;
    } else if (name === "q8d_memory_used_bytes" && label(labels, "budget") === "model") {
      reading.modelBytes = value;
    } else if (name === "process_resident_memory_bytes") {
      reading.residentBytes = value;
    } else if (name === "process_start_time_seconds") {
      reading.started = value;
    }
  }
  reading.catalog += `${modelCount} ${reading.started}`;
  return reading;
}

function add(total, usage, sign) {
  for (const key of ["requests", "failures", "calls", "seconds"]) total[key] += sign * usage[key];
  usage.buckets.forEach((calls, i) => total.buckets[i] = (total.buckets[i] ?? 0) + sign * calls);
}

/** The mean is exact. The percentile is the end of its bucket, so it is an upper bound. */
export function latency(usage, bounds) {
  if (!usage?.calls) return undefined;
  const bucket = usage.buckets.findIndex((calls) => calls >= 0.99 * usage.calls);
  return { mean: usage.seconds / usage.calls, p99: bounds[bucket] };
}

/** A point of the charts. Without an earlier reading of the same process, it has no rates. */
export function point(reading, earlier) {
  const { time, queue, modelBytes, residentBytes, bounds } = reading;
  const made = { time, queue, modelBytes, residentBytes, latencies: new Map() };
  if (earlier?.started !== reading.started) return made;
  const total = noUsage();
  for (const [model, usage] of reading.usage) {
    const before = earlier.usage.get(model);
    const change = noUsage();
    add(change, usage, 1);
    // Counts fall when a model is deleted and stored again.
    if (before?.requests <= usage.requests && before.calls <= usage.calls) add(change, before, -1);
    add(total, change, 1);
    if (change.calls) made.latencies.set(model, latency(change, bounds));
  }
  const seconds = (time - earlier.time) / 1000;
  made.requests = total.requests / seconds;
  made.failures = total.failures / seconds;
  made.latency = latency(total, bounds);
  return made;
}
