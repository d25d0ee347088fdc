// Starts the UI, and shows the page that the address names.

import { empty, linkButton } from "./components/basics.js";
import { failure, loading } from "./components/live.js";
import { get, hasToken, setToken, signOut } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { ageTimes } from "./lib/format.js";
import { t, useLanguage } from "./lib/i18n.js";
import { useTheme } from "./lib/preferences.js";
import { signInPage } from "./pages/signin.js";
import { findPage } from "./routes.js";
import { shell } from "./shell.js";

const app = document.getElementById("app");
let visit, frame, capabilities;

/** The printed link carries the token. It leaves the address, and so the history, at once. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return;
  setToken(token);
  history.replaceState(null, "", "#/");
}

async function show({ moveFocus = false } = {}) {
  visit?.abort();
  const { signal } = (visit = new AbortController());
  for (const open of document.querySelectorAll("dialog")) open.close();
  takeToken();
  if (!hasToken()) {
    frame = null;
    fill(app, signInPage(show)).querySelector("input").focus();
    return;
  }
  const { section, draw, name } = findPage(location.hash);
  try {
    capabilities ??= await get("/capabilities", {}, signal);
    if (!frame) fill(app, (frame = shell(capabilities, restart)).element);
    frame.mark(section);
    fill(frame.main, loading());
    const page = draw ? await draw({ name, capabilities, signal }) : lost();
    if (signal.aborted) return;
    fill(frame.main, page);
    scrollTo(0, 0);
    if (moveFocus) frame.main.querySelector("h1")?.focus({ preventScroll: true });
  } catch (error) {
    if (error.code === "unauthorized" && hasToken()) signOut();
    if (!signal.aborted) fill(frame?.main ?? app, failure(error, show));
  }
}

async function restart(language) {
  await useLanguage(language);
  frame = null;
  await show();
}

const lost = () =>
  empty("warning", t("state.lost"), t("state.lost_help"), linkButton(t("nav.overview"), "#/"));

useTheme();
addEventListener("hashchange", () => show({ moveFocus: true }));
addEventListener("signedout", () => {
  capabilities = null;
  show();
});
setInterval(ageTimes, 1000);
await restart();
