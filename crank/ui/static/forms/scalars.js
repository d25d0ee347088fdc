// Controls for single values. Each calls `set(value)`, with undefined for "leave it out".
// What does not fit its type is passed on as text, for the server to judge.

import { select } from "../components/choices.js";
import { t, word } from "../lib/i18n.js";
import { asText, parseJson } from "../lib/json.js";
import { textInput } from "./field.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;

export function choiceControl(schema, value, set, { translated }) {
  const values = schema.enum?.filter((each) => each !== null) ?? [true, false];
  if (value !== undefined && !values.includes(value)) values.push(value);
  const label = (each) => (translated ? word("choice", each, asText(each)) : asText(each));
  const unset = "default" in schema ? t("form.default", { value: label(schema.default) }) : "–";
  const options = [
    { label: unset },
    ...values.map((each) => ({ value: each, label: label(each) })),
  ];
  return select(options, value, set);
}

export function textControl(schema, value, set, { rows, numeric }) {
  const placeholder = schema["x-secret"] ? "${env.NAME}" : asText(schema.default);
  const takesText = [schema.type].flat().includes("string");
  const read = (text) => {
    if (!numeric || !NUMBER.test(text.trim())) return text;
    return takesText ? readAny(text.trim()) : parseJson(text);
  };
  const text = value === null ? "" : asText(value);
  const attributes = { placeholder, rows: rows ?? (text.includes("\n") ? 4 : undefined) };
  return textInput(text, (typed) => set(typed ? read(typed) : undefined), attributes);
}

/** Takes JSON, or else plain text. */
export function anyControl(schema, value, set, { rows }) {
  const isPlain = typeof value === "string" && !/^\s*[{["]/.test(value) && readAny(value) === value;
  const text = isPlain ? value : (JSON.stringify(value, null, rows ? 2 : 0) ?? "");
  const onInput = (typed, control) => {
    try {
      set(typed.trim() ? readAny(typed) : undefined);
      control.setCustomValidity("");
    } catch {
      control.setCustomValidity(t("form.not_json"));
    }
  };
  const height = rows && Math.min(Math.max(text.split("\n").length, rows), 16);
  const control = textInput(text, onInput, { rows: height, placeholder: t("form.any") });
  control.classList.add("mono");
  return control;
}

/** `1.10` stays text, since it would not survive as a number. */
function readAny(text) {
  if (/^\s*[{["]/.test(text) || ["true", "false", "null"].includes(text)) return parseJson(text);
  return NUMBER.test(text) && JSON.stringify(parseJson(text)) === text ? parseJson(text) : text;
}
