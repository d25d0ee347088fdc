// A job under test: its progress, and then its result. It goes on if its page is left.

import { button, meter, notice, statusBadge } from "../components/basics.js";
import { path } from "../lib/api.js";
import { fill, h, refill } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { asText } from "../lib/json.js";
import { runView } from "./result.js";

const STATUS_WAIT_MS = 700;

export const isLive = (status) => status === "created" || status === "running";

/** Progress is whatever the upstream says. A number up to 100 is drawn as a percentage. */
export function progressView(progress) {
  const isShare = typeof progress === "number" && progress >= 0 && progress <= 100;
  if (!isShare) return progress !== null && h("span.about", asText(progress));
  return h("div.progress", meter(progress / 100, t("job.progress")), `${progress}`);
}

export function followJob(started, call, signal) {
  const handle = { job_id: started.payload.job_id };
  const status = h("div.row", { role: "status" }, statusBadge(started.payload.status));
  const latest = h("div", runView(started));
  const cancel = button(t("job.cancel"), () => call("cancel", handle), { symbol: "close" });

  async function watch() {
    let run;
    do {
      run = await call("status", { ...handle, wait_ms: STATUS_WAIT_MS }, signal);
      refill(latest, runView(run));
      if (run.is_error) return;
      const { status: now, progress } = run.payload;
      fill(status, statusBadge(now), isLive(now) && progressView(progress));
    } while (isLive(run.payload.status));
    cancel.remove();
    if (run.payload.status === "completed")
      fill(latest, runView(await call("result", handle, signal)));
  }

  watch().catch((error) => signal.aborted || fill(latest, notice("bad", error.message)));
  const link = h("a.name", { href: path`#/jobs/${handle.job_id}` }, handle.job_id);
  return [h("div.row.spread", h("div.row", link, status), cancel), latest];
}
