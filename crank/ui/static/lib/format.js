import { h } from "./dom.js";
import { language, t } from "./i18n.js";

const NONE = "–";
const SPANS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

export const number = (value, options = { maximumFractionDigits: 1 }) =>
  new Intl.NumberFormat(language(), options).format(value);

export const compact = (value) => number(value, { notation: "compact", maximumFractionDigits: 1 });

export const percent = (part, whole) =>
  whole ? number(part / whole, { style: "percent", maximumFractionDigits: 1 }) : NONE;

export function bytes(value) {
  if (value < 1024) return t("unit.bytes", { n: number(value) });
  if (value < 1024 ** 2) return t("unit.kib", { n: number(value / 1024) });
  return t("unit.mib", { n: number(value / 1024 ** 2) });
}

export function milliseconds(value) {
  if (value === null) return NONE;
  if (value >= 1000) return t("unit.seconds", { n: number(value / 1000) });
  return t("unit.ms", { n: number(value >= 10 ? Math.round(value) : value) });
}

export const clock = (at, options = { dateStyle: "medium", timeStyle: "medium" }) =>
  new Date(at).toLocaleString(language(), { hourCycle: "h23", ...options });

/** A time such as "5 minutes ago", which `ageTimes` keeps true. */
export const moment = (at) => h("time", { datetime: at, title: clock(at) }, relative(at));

export function ageTimes() {
  for (const time of document.querySelectorAll("time[title]")) {
    const text = relative(time.dateTime);
    if (time.textContent !== text) time.textContent = text;
  }
}

function relative(at) {
  const seconds = (new Date(at) - Date.now()) / 1000;
  const [unit, size] = SPANS.find(([, each]) => Math.abs(seconds) >= each) ?? SPANS.at(-1);
  const words = new Intl.RelativeTimeFormat(language(), { numeric: "auto", style: "short" });
  return words.format(Math.trunc(seconds / size), unit);
}
