// The figures and charts that the overview and the usage page share.

import { h } from "../lib/dom.js";
import { compact, milliseconds, number, percent } from "../lib/format.js";
import { t, word } from "../lib/i18n.js";
import { period, PERIODS } from "../lib/preferences.js";
import { card, empty } from "./basics.js";
import { chart } from "./charts.js";
import { segmented } from "./choices.js";

export const periodQuery = () => ({ seconds: PERIODS[period()] });

export function periodPicker(onChange) {
  const options = Object.keys(PERIODS).map((value) => ({ value, label: word("period", value) }));
  return segmented(t("usage.period"), options, period(), (value) => onChange(period(value)));
}

export const figure = (label, value, note, href) =>
  h(
    href ? "a.figure" : "div.figure",
    { href },
    h("span", label),
    h("strong", value),
    h("small", note),
  );

export function trafficFigures({ total, series, step_seconds: step }) {
  const perMinute = (60 * total.calls) / (step * series.length);
  return [
    figure(t("usage.calls"), number(total.calls), t("usage.rate", { n: number(perMinute) })),
    figure(
      t("usage.error_rate"),
      percent(total.errors, total.calls),
      t("usage.failed_calls", { n: number(total.errors) }),
    ),
    figure(
      t("usage.p95"),
      milliseconds(total.p95_ms),
      t("usage.median_is", { time: milliseconds(total.p50_ms) }),
    ),
  ];
}

export function trafficCharts({ total, series: points, sampled_one_in: oneIn }) {
  if (!total.calls) return card(null, empty("usage", t("usage.none"), t("usage.none_help")));
  const calls = chart({
    label: t("usage.calls_chart"),
    points,
    format: compact,
    series: [
      { label: t("usage.succeeded"), tone: "accent", value: (point) => point.calls - point.errors },
      { label: t("usage.errors"), tone: "bad", value: (point) => point.errors },
    ],
  });
  const latency = chart({
    label: t("usage.latency_chart"),
    points,
    format: milliseconds,
    lines: true,
    series: [
      { label: t("usage.median"), tone: "accent", value: (point) => point.p50_ms },
      { label: "p95", tone: "second", value: (point) => point.p95_ms },
    ],
  });
  return [
    h("div.columns", card(t("usage.calls_chart"), calls), card(t("usage.latency_chart"), latency)),
    oneIn > 1 && h("p.help", t("usage.sampled", { n: oneIn })),
  ];
}
