import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { layOut } from "../lib/json.js";
import { button } from "./basics.js";
import { toast } from "./toast.js";

// Past this, an element for each token would make the page crawl.
const MAX_COLOURED = 100_000;

export const codeBlock = (text) => block(text, text);

/** Show JSON text indented. Copying gives `text` itself. */
export const jsonText = (text) => block(coloured(text, "  "), text);

export const jsonBlock = (value) => jsonText(JSON.stringify(value, null, 2));

export const jsonLine = (value) => h("code.line", coloured(JSON.stringify(value), ""));

export function yamlBlock(text) {
  const lines = text.split(/^/m).map((line) => {
    const [, start, key, rest] = line.match(/^(\s*(?:- )?)([\w.$-]+(?=:\s))?(.*)$/s);
    return [start, key && h("span.key", key), rest];
  });
  const element = block(lines, text);
  element.classList.add("unwrapped");
  return element;
}

function coloured(text, step) {
  const tokens = [...layOut(text, step)];
  if (text.length > MAX_COLOURED) return tokens.map(([, token]) => token).join("");
  return tokens.map(([kind, token]) => (kind ? h(`span.${kind}`, token) : token));
}

function block(content, text) {
  const pre = h("pre", { tabindex: 0 }, content);
  const copy = async () => {
    // Over plain HTTP, a browser offers the clipboard only to localhost.
    if (!navigator.clipboard) return getSelection().selectAllChildren(pre);
    await navigator.clipboard.writeText(text);
    toast(t("done.copied"));
  };
  return h(
    "div.code",
    pre,
    button("", copy, { kind: "quiet", symbol: "copy", name: t("action.copy") }),
  );
}
