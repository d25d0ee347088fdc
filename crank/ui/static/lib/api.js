// The admin API. The token lives in this tab's storage, and is sent only as a header.

import { t } from "./i18n.js";
import { parseJson } from "./json.js";

const TOKEN_KEY = "crank.token";

export class ApiError extends Error {
  constructor({ code, message, details = {} }) {
    super(message);
    this.code = code;
    this.details = details;
    this.problems = details.problems ?? [];
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token.trim());

export function signOut() {
  sessionStorage.removeItem(TOKEN_KEY);
  dispatchEvent(new Event("signedout"));
}

/** A template tag that escapes what it is given: path`/jobs/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export const get = (address, query, signal) => send("GET", address, { query, signal });
export const remove = (address, query) => send("DELETE", address, { query });
export const post = (address, body = {}, signal) => send("POST", address, { body, signal });
export const put = (address, body) => send("PUT", address, { body });

async function send(method, address, { query = {}, body, signal }) {
  // Relative, so that a proxy may serve the gateway under a path.
  const url = new URL(`api/v1${address}`, document.baseURI);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  const headers = { authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` };
  if (body) headers["content-type"] = "application/json";
  let response, answer;
  try {
    response = await fetch(url, { method, headers, signal, body: JSON.stringify(body) });
    answer = parseJson(await response.text());
  } catch (error) {
    if (signal?.aborted) throw error;
    const message = response ? t("error.status", { status: response.status }) : t("error.network");
    throw new ApiError({ code: "unreachable", message });
  }
  if (response.ok) return answer;
  if (response.status === 401 && address !== "/capabilities") signOut();
  throw new ApiError(answer?.error ?? { message: t("error.status", { status: response.status }) });
}
