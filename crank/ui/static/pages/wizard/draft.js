// The operation that the wizard is making, and what the server makes of it.

import { ownProblems } from "../../forms/upstream.js";
import { post } from "../../lib/api.js";
import { isObject } from "../../lib/json.js";

export class Draft {
  /** `operation` is a saved entry to edit, or nothing. */
  constructor(capabilities, upstreams, operation, signal) {
    this.capabilities = capabilities;
    this.saved = new Map(upstreams.map(({ name, settings }) => [name, settings]));
    this.signal = signal;
    this.name = operation?.name ?? "";
    this.version = operation?.version;
    this.settings = operation?.settings ?? {};
    this.useProtocol(
      this.protocolOf(this.settings.upstream) ?? Object.keys(capabilities.protocols)[0],
    );
  }

  protocolOf(upstream) {
    const written = this.saved.get(upstream)?.protocol?.toLowerCase?.();
    return Object.hasOwn(this.capabilities.protocols, written) ? written : undefined;
  }

  useProtocol(protocol) {
    if (this.protocol) this.settings = { description: this.settings.description };
    this.protocol = protocol;
    this.spec = this.capabilities.protocols[protocol];
    this.existing = [...this.saved.keys()].filter((name) => this.protocolOf(name) === protocol);
    this.origin = this.existing.length ? "existing" : "new"; // or "description"
    this.chosen = this.settings.upstream ?? this.existing[0];
    this.fresh = { name: "", settings: { protocol } };
    this.source = {};
    this.credentials = {}; // settings that no description holds
    this.found = null; // what the server read in the source
    this.offered = [];
    this.verdict = null;
  }

  get upstream() {
    if (this.origin === "existing") return this.chosen;
    if (this.origin === "new") return this.fresh.name;
    const names = Object.keys(this.found?.upstreams ?? {});
    return names.includes(this.settings.upstream) ? this.settings.upstream : names[0];
  }

  get mode() {
    return `${this.settings.execution?.mode ?? "unary"}`.toLowerCase();
  }

  /** The modes of this very request if the server knows them, else those of its protocol. */
  get modes() {
    return this.family?.modes ?? this.spec.modes;
  }

  get family() {
    return this.verdict?.operations[this.name];
  }

  /** Change the mode, and drop the settings that the new one would ignore. */
  useMode(mode) {
    const execution = { ...this.settings.execution, mode: mode === "unary" ? undefined : mode };
    delete execution.transport;
    for (const [key, below] of this.capabilities.modes[mode].ignores) {
      if (below) delete execution[key]?.[below];
      else delete execution[key];
    }
    this.settings.execution = withoutBlanks(execution);
  }

  /** The new upstream, if there is one, as the API takes a draft. */
  upstreamEdits() {
    const edit = (settings) => [{ section: "upstreams", name: this.upstream, settings }];
    if (this.origin === "existing") return { edits: [] };
    if (this.origin === "new") return { edits: edit(this.fresh.settings) };
    const described = this.found.upstreams[this.upstream];
    return { edits: edit({ ...described, ...this.credentials }), files: this.found.files };
  }

  allEdits() {
    const { edits, files } = this.upstreamEdits();
    const { title, description } = this.settings;
    const settings = { title, description, upstream: null, ...this.settings };
    settings.upstream = this.upstream;
    const operation = { section: "operations", name: this.name, settings, version: this.version };
    return { edits: [...edits, operation], files };
  }

  own(problems) {
    return ownProblems(ownProblems(problems, "operations", this.name), "upstreams", this.upstream);
  }

  /** Ask the server for problems, YAML and tools. A mode that the request rules out is replaced. */
  async check() {
    const asked = (this.asking = post("/draft/validate", this.allEdits(), this.signal));
    const verdict = await asked;
    if (asked !== this.asking) return this.own(verdict.problems);
    this.verdict = verdict;
    if (!this.modes.length || this.modes.includes(this.mode)) return this.own(verdict.problems);
    this.useMode(this.modes[0]);
    return this.check();
  }
}

function withoutBlanks(object) {
  const isBlank = (value) => value === undefined || (isObject(value) && !Object.keys(value).length);
  const kept = Object.entries(object).filter(([, value]) => !isBlank(value));
  return kept.length ? Object.fromEntries(kept) : undefined;
}
