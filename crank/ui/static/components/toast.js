import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

const SHOWN_FOR = { good: 3500, bad: 10000 };

export function toast(message, tone = "good") {
  const element = h(`div.toast.${tone}`, icon(tone === "good" ? "check" : "warning"), message);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), SHOWN_FOR[tone]);
}
