// Time charts. The plot is SVG that stretches; its labels are HTML, so that they do not.

import { fill, h, svg } from "../lib/dom.js";
import { clock } from "../lib/format.js";

const HEIGHT = 100;
const GRID = [1, 0.5, 0];

/**
 * `series` are `{label, tone, value(point)}`: stacked bars, or with `lines`, a line each.
 * The pointer or the arrow keys pick a point, whose values the legend then shows.
 */
export function chart({ label, points, series, format, lines = false }) {
  const heights = (point) => series.map((each) => each.value(point) ?? 0);
  const peak = (point) => (lines ? Math.max(...heights(point)) : sum(heights(point)));
  const top = roundUp(Math.max(...points.map(peak)));
  const y = (value) => HEIGHT * (1 - value / top);
  const cursor = svg("rect.cursor", { x: -1, width: 1, height: HEIGHT });
  const legend = h("div.legend");
  const time = timeFormat(points);
  let picked;

  function pick(index) {
    picked = index;
    const point = points[index];
    cursor.setAttribute("x", index ?? -1);
    const entries = series.map(({ label, tone, value }) =>
      h(`span.${tone}`, label, point && h("strong", format(value(point)))),
    );
    fill(legend, entries, point && h("time", time(point.at)));
  }

  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${points.length} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": label,
      tabindex: 0,
      onpointermove: (event) => {
        const { left, width } = plot.getBoundingClientRect();
        pick(Math.floor(((event.clientX - left) / width) * points.length));
      },
      onpointerleave: () => pick(undefined),
      onblur: () => pick(undefined),
      onkeydown: ({ key }) => {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
        if (step) pick(Math.max(0, Math.min(points.length - 1, (picked ?? points.length) + step)));
      },
    },
    GRID.map((share) => svg("path.grid", { d: `M0 ${y(top * share)}H${points.length}` })),
    cursor,
    lines ? series.map((each) => line(each, points, y)) : bars(series, points, y),
  );
  pick(undefined);
  const marks = [0, 1, 2, 3].map((n) => points[Math.round((n * (points.length - 1)) / 3)]);
  return h(
    "figure.chart",
    legend,
    h(
      "div.y-axis",
      GRID.map((share) => h("span", format(top * share))),
    ),
    plot,
    h(
      "div.x-axis",
      marks.map((point) => h("span", time(point.at))),
    ),
  );
}

const sum = (values) => values.reduce((a, b) => a + b, 0);

/** The next round number whose half is whole too. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * [unit > 1 ? 1 : 2, 2, 4, 6, 8, 10].find((each) => each * unit >= value);
}

function bars(series, points, y) {
  return series.map(({ tone, value }, level) => {
    const shapes = points.map((point, x) => {
      const base = sum(series.slice(0, level).map((below) => below.value(point)));
      return value(point)
        ? `M${x + 0.14} ${y(base)}V${y(base + value(point))}h.72V${y(base)}z`
        : "";
    });
    return svg(`path.bar.${tone}`, { d: shapes.join("") });
  });
}

/** A step with no calls is a gap, not a zero. A lone value shows as a dot. */
function line({ tone, value }, points, y) {
  const steps = points.map((point, x) => {
    if (value(point) === null) return "";
    const joins = x > 0 && value(points[x - 1]) !== null;
    return `${joins ? "L" : "M"}${x + 0.5} ${y(value(point))}h0`;
  });
  return svg(`path.line.${tone}`, { d: steps.join("") });
}

function timeFormat(points) {
  const minutes = (new Date(points.at(-1).at) - new Date(points[0].at)) / 60000;
  const options = { hour: "2-digit", minute: "2-digit" };
  if (minutes < 30) options.second = "2-digit";
  if (minutes > 1500) options.weekday = "short";
  return (at) => clock(at, options);
}
