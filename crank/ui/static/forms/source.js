// Asks for an API's description: files, or a URL.

import { select } from "../components/choices.js";
import { fill, h } from "../lib/dom.js";
import { t, word } from "../lib/i18n.js";
import { mappingControl } from "./collections.js";
import { field, foldout, textInput } from "./field.js";

const HIDDEN = /(^|\/)\./;

/** Edits `source` in place. `sourceRequest` turns it into what the API takes. */
export function sourceFields(source, kinds, changed = () => {}) {
  const edit = (changes) => changed(Object.assign(source, changes));
  const input = (key, hint) => textInput(source[key], (text) => edit({ [key]: text }), hint);
  if (!kinds.includes(source.kind)) source.kind = kinds[0];
  const kindOptions = kinds.map((value) => ({ value, label: word("kind", value) }));
  const main = h("div");
  const showMain = () => {
    const options = (source.files ?? []).map(({ name }) => ({ value: name, label: name }));
    const picker = select(options, source.main, (name) => edit({ main: name }));
    fill(
      main,
      options.length > 0 && field(t("source.main"), picker, { help: t("source.main_help") }),
    );
  };
  const onchange = ({ target }) => {
    const files = [...target.files]
      .map((file) => ({ file, name: file.webkitRelativePath.replace(/^.*?\//, "") || file.name }))
      .filter(({ name }) => !HIDDEN.test(name))
      .sort((a, b) => a.name.split("/").length - b.name.split("/").length);
    const likely = files.find(({ name }) => name.toLowerCase().endsWith(`.${source.kind}`));
    (target === chooseFiles ? chooseFolder : chooseFiles).value = "";
    edit({ files, main: (likely ?? files[0])?.name });
    showMain();
  };
  const chooseFiles = h("input", { type: "file", multiple: true, onchange });
  const chooseFolder = h("input", { type: "file", webkitdirectory: true, onchange });
  const headers = () =>
    mappingControl(source.headers ?? {}, (value) => edit({ headers: value }), textInput);
  showMain();
  return h(
    "div.fields",
    field(
      t("source.kind"),
      select(kindOptions, source.kind, (kind) => edit({ kind })),
    ),
    field(t("upstream.name"), input("name", { required: true }), { required: true }),
    field(t("source.files"), chooseFiles, { help: t("source.files_help") }),
    field(t("source.folder"), chooseFolder, { help: t("source.folder_help") }),
    main,
    field(t("source.address"), input("address", { placeholder: "https://" }), {
      help: t("source.address_help"),
    }),
    field(t("source.url"), input("url"), { help: t("source.url_help") }),
    foldout(t("source.headers"), headers, { help: t("source.headers_help") }),
  );
}

export async function sourceRequest({ kind, name, files = [], main, address, url, headers }) {
  const encoded = await Promise.all(
    files.map(async ({ name, file }) => ({ name, content: await base64Of(file) })),
  );
  const source = files.length ? main : address;
  return { kind, name: name.trim(), files: encoded, source, url, headers };
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(t("source.unreadable", { name: file.name })));
    reader.readAsDataURL(file);
  });
}
