// Builds elements. A string is always a text node: nothing here parses markup.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = new Set(["value", "checked", "open"]);
let lastId = 0;

export const newId = () => `id-${++lastId}`;

/** `h("p.muted", {title: "…"}, "text", child)`. The attributes may be left out. */
export function h(selector, ...rest) {
  return build(selector, rest, (tag) => document.createElement(tag));
}

export function svg(selector, ...rest) {
  return build(selector, rest, (tag) => document.createElementNS(SVG, tag));
}

/** Replace an element's children. Null, undefined, false and empty text are left out. */
export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...shown);
  return element;
}

/** As `fill`, for a view that is drawn again while someone uses it. */
export function refill(element, ...children) {
  const focusable = () => [...element.querySelectorAll("a, button, summary, [tabindex]")];
  const scrollable = () => [...element.querySelectorAll("pre, .scrolls")];
  const focused = document.activeElement;
  const place = focusable().indexOf(focused);
  const offsets = scrollable().map((each) => [each.scrollLeft, each.scrollTop]);
  fill(element, children);
  scrollable().forEach((each, index) => each.scrollTo(...(offsets[index] ?? [0, 0])));
  if (place < 0) return;
  const sameLink = (each) => focused.href && each.href === focused.href;
  const candidates = focusable();
  const same = [candidates[place], ...candidates].find((each) => each && sameLink(each));
  (same ?? candidates[place])?.focus({ preventScroll: true });
}

function build(selector, rest, create) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  fill(element, rest);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (PROPERTIES.has(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}
