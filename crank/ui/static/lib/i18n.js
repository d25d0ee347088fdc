// The UI's own words. What the server says, such as a setting's help, stays in English.

export const LANGUAGES = { en: "English", ru: "Русский" };
const KEY = "crank.language";
let strings = {};

export const language = () => document.documentElement.lang;

export async function useLanguage(chosen) {
  if (chosen) localStorage.setItem(KEY, chosen);
  const wanted = [localStorage.getItem(KEY), ...navigator.languages.map((tag) => tag.slice(0, 2))];
  const code = wanted.find((each) => Object.hasOwn(LANGUAGES, each)) ?? "en";
  strings = await (await fetch(new URL(`../locales/${code}.json`, import.meta.url))).json();
  document.documentElement.lang = code;
}

export function t(key, values = {}) {
  return (strings[key] ?? key).replace(/\{(\w+)\}/g, (whole, name) => values[name] ?? whole);
}

/** Translate one of the server's words. One that is new, as from a host's protocol, is kept. */
export function word(group, value, fallback = value) {
  return strings[`${group}.${value}`] ?? fallback;
}
