// Controls for lists and mappings. `control(value, set, key)` draws one member.

import { button } from "../components/basics.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { textInput } from "./field.js";

/** Rows that can be added and removed. `draw(row, changed)` edits a row in place. */
export function rowsControl(rows, draw, onChange) {
  const changed = () => onChange(rows);
  const line = (row) => {
    const drop = () => {
      rows.splice(rows.indexOf(row), 1);
      element.remove();
      add.focus();
      changed();
    };
    const dropper = button("", drop, { kind: "quiet", symbol: "close", name: t("action.remove") });
    const element = h("div.form-row", draw(row, changed), dropper);
    return element;
  };
  const append = () => {
    rows.push({});
    add.before(line(rows.at(-1)));
    add.previousSibling.querySelector("input, select, textarea")?.focus();
  };
  const add = button(t("action.add"), append, { kind: "quiet", symbol: "plus" });
  return h("div.form-rows", rows.map(line), add);
}

const isFilled = (row) => row.value !== undefined;

function valueCell(row, changed, control) {
  const cell = control(row.value, (value) => changed(Object.assign(row, { value })));
  cell.ariaLabel = t("form.value");
  return cell;
}

export function listControl(values, set, control) {
  return rowsControl(
    values.map((value) => ({ value })),
    (row, changed) => valueCell(row, changed, control),
    (rows) => set(rows.some(isFilled) ? rows.filter(isFilled).map((row) => row.value) : undefined),
  );
}

export function mappingControl(mapping, set, control) {
  const nameCell = (row, changed) =>
    textInput(row.name, (name) => changed(Object.assign(row, { name: name.trim() })), {
      "aria-label": t("column.name"),
      placeholder: t("column.name"),
    });
  return rowsControl(
    Object.entries(mapping).map(([name, value]) => ({ name, value })),
    (row, changed) => [nameCell(row, changed), valueCell(row, changed, control)],
    (rows) => {
      const pairs = rows.filter((row) => row.name).map(({ name, value = "" }) => [name, value]);
      set(pairs.length ? Object.fromEntries(pairs) : undefined);
    },
  );
}
