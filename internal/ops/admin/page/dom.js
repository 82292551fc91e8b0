// Builds and updates elements. A string only ever becomes a text node or an
// attribute's value, so a name that a client or a server chose cannot be markup.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {(tag: string, attributes?: Record<string, string | number>, ...children: Child[]) => Element} Maker */

/** @type {(namespace: string) => Maker} */
const maker = (namespace) => (tag, attributes = {}, ...children) => {
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
};

export const html = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(node: Node) => string | null} */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Gives parent these children. It changes only what differs, so that selected text, focus and animations last.
 * An element with a data-key is only ever updated from one with the same key, so it never comes to stand for something else.
 * @type {(parent: Element, children: Node[]) => void}
 */
export function show(parent, children) {
  const [focused, keys] = [document.activeElement, new Set(children.map(keyOf))];
  for (const node of [...parent.childNodes]) if (keyOf(node) !== null && !keys.has(keyOf(node))) node.remove();
  children.forEach((child, i) => {
    const [key, here] = [keyOf(child), parent.childNodes[i] ?? null];
    const node = key === null || (here && keyOf(here) === key) ? here : [...parent.childNodes].find((other) => keyOf(other) === key);
    if (!node || keyOf(node) !== key) return void parent.insertBefore(child, here);
    if (node !== here) parent.insertBefore(node, here);
    if (node instanceof Element && child instanceof Element && node.tagName === child.tagName) patch(node, child);
    else if (!node.isEqualNode(child)) node.replaceWith(child);
  });
  [...parent.childNodes].slice(children.length).forEach((node) => node.remove());
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    /** @type {HTMLElement | null} */ (focused.isConnected ? focused : parent.closest("[tabindex]"))?.focus({ preventScroll: true });
  }
}

/** @type {(element: Element, model: Element) => void} */
function patch(element, model) {
  for (const name of element.getAttributeNames()) if (!model.hasAttribute(name)) element.removeAttribute(name);
  for (const { name, value } of model.attributes) if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  show(element, [...model.childNodes]);
}
