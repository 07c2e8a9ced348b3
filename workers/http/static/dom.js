// Building and updating the page. Strings only ever become text nodes or attribute values.

const SVG_TAGS = new Set(["svg", "path", "rect", "line", "title"]);

export const byId = (id) => document.getElementById(id);

/** An element, from a name such as "td.number", its attributes if any, and its children. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value != null && value !== false) setAttribute(element, key, value);
  }
  if (attributes.href?.changes) element.dataset.changes = attributes.href.changes;
  element.append(...present(children));
  return element;
}

/** Make an element hold these children, changing only what differs, so that clicks still land. */
export function render(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  patchChildren(parent, [...h("div", ...children).childNodes]);
  if (focused && document.activeElement.dataset.key !== focused) {
    const keyed = [...parent.querySelectorAll("[data-key]")];
    keyed.find((element) => element.dataset.key === focused)?.focus({ preventScroll: true });
  }
}

/** Give a `select` its options, each a value and a text. */
export function fill(select, options, chosen) {
  render(
    select,
    options.map(([value, text]) => h("option", { value }, text)),
  );
  select.value = chosen;
}

/** Handle the clicks on every button with this `data-action`. It is given the button's data. */
export function onAction(action, handle) {
  addEventListener("click", ({ target }) => {
    const data = target.closest?.("button")?.dataset;
    if (data?.action === action) handle({ ...data });
  });
}

export function hasSelection(element) {
  return !getSelection().isCollapsed && getSelection().containsNode(element, true);
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}

function setAttribute(element, key, value) {
  // The Content-Security-Policy forbids the style attribute, but not the style object.
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

function patchChildren(parent, fresh) {
  fresh.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) patch(old, node);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

function patch(old, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    old.data = node.data;
    return;
  }
  for (const key of old.getAttributeNames()) {
    if (!node.hasAttribute(key)) old.removeAttribute(key);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  patchChildren(old, [...node.childNodes]);
}
