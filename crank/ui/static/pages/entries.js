// Saving and deleting, which upstreams, operations and toolsets share.

import { backLink, button, card, form, linkButton, notice } from "../components/basics.js";
import { pageHeader, submit } from "../components/basics.js";
import { confirmed, dialog } from "../components/dialogs.js";
import { problemList, showRefusal } from "../components/problems.js";
import { toast } from "../components/toast.js";
import { field, textInput } from "../forms/field.js";
import { ownProblems } from "../forms/upstream.js";
import { path, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t, word } from "../lib/i18n.js";

export function deleteButton(section, { name, version, file }) {
  const action = async () => {
    const title = t("entry.delete_title", { name });
    if (!(await confirmed(title, t("entry.delete_help", { file }), t("action.delete")))) return;
    try {
      await remove(path`/${section}/${name}`, { version });
    } catch (error) {
      if (!error.problems?.length) throw error;
      return dialog(title, (close) => [
        problemList(t("entry.in_use"), error.problems),
        h("div.actions", button(t("action.close"), close)),
      ]);
    }
    toast(t("done.deleted", { name }));
    location.hash = `#/${section}`;
  };
  return button(t("action.delete"), action, { kind: "risky" });
}

/** The page that edits an `entry` through `fields`. A new one has no `version`. */
export function entryPage({ section, entry, title, fields, readOnly }) {
  const summary = h("div");
  const save = async () => {
    const { name, settings, version } = entry;
    try {
      await put(path`/${section}/${name}`, { settings, version });
    } catch (error) {
      error.problems &&= ownProblems(error.problems, section, name);
      return showRefusal(editor, summary, error);
    }
    toast(t("done.saved", { name }));
    location.hash = `#/${section}`;
  };
  const name = textInput("", (text) => (entry.name = text.trim()), { required: true });
  const naming = field(t("column.name"), name, { required: true, path: [section, "name"] });
  const editor = form(
    save,
    h("fieldset.stack", { disabled: readOnly }, !entry.version && h("div.fields", naming), fields),
    summary,
    !readOnly &&
      h("div.actions", linkButton(t("action.cancel"), `#/${section}`), submit(t("action.save"))),
  );
  const canDelete = entry.version && !readOnly;
  return h(
    "div.stack.narrow",
    backLink(word("nav", section), `#/${section}`),
    pageHeader(
      entry.name ?? title,
      entry.file && t("entry.defined_in", { file: entry.file }),
      canDelete && deleteButton(section, entry),
    ),
    readOnly && notice("neutral", t("shell.read_only_help")),
    card(null, editor),
  );
}
