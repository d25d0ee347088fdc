"""The functions that run in a page. They are constants: a caller's text is only an argument.

Those that take a selector answer `{"fault": NAME}` while the element is not fit for the action.
"""

_FIND = """
  let all;
  try { all = [...document.querySelectorAll(selector)]; } catch { return {fault: "selector"}; }
  const isVisible = each =>
    each.getClientRects().length > 0 && getComputedStyle(each).visibility === "visible";
  const visible = all.find(isVisible);
  const element = visible ?? all[0];
  if (!element) return {fault: location.href === "about:blank" ? "blank" : "missing"};
"""
_USABLE = """
  if (!visible) return {fault: "hidden"};
  if (element.matches(":disabled")) return {fault: "disabled"};
"""

READ_TEXT = (
    "function (selector, limit) {"
    + _FIND
    + """
  let text = element.innerText ?? element.textContent;
  if (element.matches("input, textarea")) text = element.type === "password" ? "" : element.value;
  if (element.matches("select")) text = [...element.selectedOptions].map(o => o.label).join("\\n");
  return {text: text.slice(0, limit), omitted: Math.max(text.length - limit, 0),
          matches: all.length};
}"""
)

AIM = (
    "function (selector) {"
    + _FIND
    + _USABLE
    + """
  element.scrollIntoView({block: "center", inline: "center", behavior: "instant"});
  for (const box of element.getClientRects()) {
    const x = (Math.max(box.left, 0) + Math.min(box.right, innerWidth)) / 2;
    const y = (Math.max(box.top, 0) + Math.min(box.bottom, innerHeight)) / 2;
    const hit = document.elementFromPoint(x, y);
    if (element.contains(hit) || hit?.closest("label")?.control === element) return {x, y};
  }
  return {fault: "covered"};
}"""
)

# Lists and pickers take no text from a keyboard, so their value is set.
FOCUS = (
    "function (selector, text) {"
    + _FIND
    + _USABLE
    + """
  const type = element.matches("input") ? element.type : element.localName;
  const isLine = ["text", "search", "url", "tel", "email", "password", "number"].includes(type);
  const isPicked = ["select", "date", "time", "datetime-local", "month", "week", "color", "range"]
    .includes(type);
  const isText = isLine || type === "textarea";
  if (!isText && !isPicked && !element.isContentEditable) return {fault: "not_a_field"};
  if (element.readOnly) return {fault: "disabled"};
  element.focus();
  if (!element.contains(document.activeElement) && !(
    element.isContentEditable && document.activeElement.isContentEditable
  )) return {fault: "covered"};
  if (!isPicked) {
    if (isText) element.select(); else getSelection().selectAllChildren(element);
    return {keyboard: true, line: isLine};
  }
  const wanted = text.trim();
  if (type === "select") {
    const options = [...element.options].filter(each => !each.disabled);
    const option = options.find(each => each.label === wanted)
      ?? options.find(each => each.value === wanted);
    if (!option) return {fault: "value"};
    element.selectedIndex = option.index;
  } else {
    const before = element.value;
    element.value = wanted;
    if (element.value.toLowerCase() !== wanted.toLowerCase()) {
      element.value = before;
      return {fault: "value"};
    }
  }
  for (const name of ["input", "change"]) element.dispatchEvent(new Event(name, {bubbles: true}));
  return {keyboard: false, line: false};
}"""
)

# The pause lets a form's submission, which the page only queues, begin.
DESCRIBE_PAGE = """async function (limit) {
  await scheduler.postTask(() => {}, {delay: 1});
  const [entry] = performance.getEntriesByType("navigation");
  return {url: location.href.slice(0, limit), title: String(document.title).slice(0, limit),
          status: entry?.responseStatus ?? 0};
}"""

AS_JSON = """async function (limit) {
  const text = JSON.stringify(await this) ?? "null";
  return text.length > limit ? null : text;
}"""
