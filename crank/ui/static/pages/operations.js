import { backLink, card, empty, facts, linkButton, modeBadge } from "../components/basics.js";
import { pageHeader } from "../components/basics.js";
import { select } from "../components/choices.js";
import { problemList, withCode } from "../components/problems.js";
import { table, titled } from "../components/table.js";
import { toolList } from "../components/tools.js";
import { textInput } from "../forms/field.js";
import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, number } from "../lib/format.js";
import { t, word } from "../lib/i18n.js";
import { testBench } from "../testing/bench.js";
import { deleteButton } from "./entries.js";

export const newOperationButtons = ({ read_only_config: readOnly }) =>
  !readOnly && [
    linkButton(t("nav.import"), "#/import", { symbol: "import" }),
    linkButton(t("operation.new"), "#/wizard", { kind: "primary", symbol: "plus" }),
  ];

export async function operationsPage({ capabilities, signal }) {
  const { operations, rejected } = await get("/state", {}, signal);
  const header = pageHeader(
    t("nav.operations"),
    t("operation.about"),
    newOperationButtons(capabilities),
  );
  const alert = problemList(t("overview.rejected"), rejected);
  if (!operations.length) {
    return [
      header,
      alert,
      card(null, empty("operations", t("overview.none"), t("overview.none_help"))),
    ];
  }
  const columns = [
    [
      t("column.name"),
      (each) => titled(each.name, path`#/operations/${each.name}`, each.description),
    ],
    [t("column.mode"), (each) => modeBadge(each.mode)],
    [
      t("column.upstream"),
      (each) => h("a", { href: path`#/upstreams/${each.upstream}` }, each.upstream),
    ],
    [t("column.protocol"), (each) => capabilities.protocols[each.protocol].title],
    [t("column.tools"), (each) => number(each.tools.length), "number"],
  ];
  const list = h("div");
  const wanted = { text: "" };
  const filter = (changes) => {
    const { text, mode } = Object.assign(wanted, changes);
    const found = operations.filter(
      (each) =>
        (!mode || each.mode === mode) &&
        `${each.name} ${each.upstream} ${each.description}`.toLowerCase().includes(text),
    );
    const nothing = empty("operations", t("state.no_match"), t("state.no_match_help"));
    fill(list, card(null, found.length ? table(columns, found) : nothing));
  };
  filter({});
  const modes = Object.keys(capabilities.modes).map((value) => ({
    value,
    label: word("mode", value),
  }));
  const search = {
    type: "search",
    placeholder: t("filter.search"),
    "aria-label": t("filter.search"),
  };
  const filters = h(
    "div.filters",
    textInput("", (text) => filter({ text: text.trim().toLowerCase() }), search),
    select([{ label: t("filter.any_mode") }, ...modes], undefined, (mode) => filter({ mode }), {
      "aria-label": t("column.mode"),
    }),
  );
  return [header, alert, filters, list];
}

export async function operationPage({ name, capabilities, signal }) {
  const [state, entry, family] = await Promise.all([
    get("/state", {}, signal),
    // It may be served still, from a file that has been broken since.
    get(path`/operations/${name}`, {}, signal).catch(() => null),
    get(path`/operations/${name}/tools`, {}, signal),
  ]);
  const operation = state.operations.find((each) => each.name === name);
  const actions = entry &&
    !capabilities.read_only_config && [
      deleteButton("operations", entry),
      linkButton(t("action.edit"), path`#/wizard/${name}`, { symbol: "edit" }),
    ];
  const details = facts(
    [t("column.mode"), modeBadge(operation.mode)],
    [
      t("column.upstream"),
      h("a", { href: path`#/upstreams/${operation.upstream}` }, operation.upstream),
    ],
    [t("column.protocol"), capabilities.protocols[operation.protocol].title],
    [t("operation.transport"), operation.transport && h("code", operation.transport)],
    [t("setting.max_bytes"), bytes(operation.max_bytes)],
    [t("column.file"), entry && h("code", entry.file)],
  );
  return [
    backLink(t("nav.operations"), "#/operations"),
    pageHeader(name, withCode(operation.description), actions),
    h(
      "div.with-side",
      card(t("test.title"), testBench(family, signal)),
      h(
        "div.stack",
        card(t("state.details"), details),
        card(t("operation.tools"), toolList(family.tools)),
      ),
    ),
  ];
}
