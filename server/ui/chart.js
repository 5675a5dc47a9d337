// A chart of one or two lines over the last minutes, under their latest values.

import { element, setText } from "./dom.js";

export const SPAN_MS = 120000;
const FIRST_SPAN_MS = 20000; // the time axis grows from this

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** The first of 1, 2, 5, 10 and so on that is enough, in units of a power of `base`. */
function axisTop(highest, base) {
  if (!highest) return 0;
  const unit = base ** Math.floor(Math.log(highest) / Math.log(base));
  return unit * [1, 2, 5, 10, 20, 50, 100, 200, 500, base].find((n) => n * unit >= highest);
}

/** A missing value breaks the line. Each run starts with a dot, so that a lone value shows. */
function outline(points, values, top, span) {
  let path = "";
  values.forEach((value, i) => {
    if (!Number.isFinite(value)) return;
    const x = 100 - 100 * (points.at(-1).time - points[i].time) / span;
    const place = `${x.toFixed(2)} ${(100 - 100 * value / (top || 1)).toFixed(2)}`;
    path += Number.isFinite(values[i - 1]) ? `L${place}` : `M${place}h0`;
  });
  return path;
}

/**
 * Puts a chart after the figure's heading, and returns the function that draws a list of points.
 * Each of `lines` has a `name`, and a `value` function that takes a point. The legend has
 * their latest values, unless the drawing function is given other figures as well.
 */
export function chart(figure, format, lines, base = 1000) {
  const svg = svgElement("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  const legend = element("div", { className: "legend" });
  const topLabel = element("span");
  const spanLabel = element("span");
  const views = lines.map((line, i) => {
    const latest = element("b");
    const path = svgElement("path", { class: `line${i}` });
    legend.append(
      element("span", { className: `line${i}` }, latest, element("small", {}, line.name)),
    );
    svg.prepend(path);
    return { latest, path };
  });
  const axis = element("div", { className: "axis" }, topLabel, spanLabel);
  figure.firstElementChild.after(legend, axis, svg);

  return (points, figures) => {
    const span = Math.max(FIRST_SPAN_MS, points.at(-1).time - points[0].time);
    setText(spanLabel, `last ${Math.round(span / 10000) * 10} s`);
    const series = lines.map((line) => points.map(line.value));
    const top = axisTop(Math.max(0, ...series.flat().filter(Number.isFinite)), base);
    setText(topLabel, top ? format(top) : "");
    views.forEach(({ latest, path }, i) => {
      const last = figures?.[i] ?? series[i].findLast((value) => value !== undefined);
      setText(latest, last === undefined ? "–" : format(last));
      path.setAttribute("d", outline(points, series[i], top, span));
    });
  };
}
