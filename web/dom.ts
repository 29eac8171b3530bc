/** Builds and updates the page. A string only ever becomes a text node or an attribute's value, never markup. */

export type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | false | undefined>;

const SVG_TAGS = new Set(['svg', 'g', 'path', 'rect', 'line', 'text', 'title']);

/** `selector` is a tag and its classes, as in `td.number`. */
export function h(selector: string, attributes: Attributes = {}, ...children: Child[]): Element {
  const [tag = '', ...classes] = selector.split('.');
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

function nodesOf(child: Child): Node[] {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === undefined || child === null || child === false) return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/** Replaces an element's children. */
export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...nodesOf(children));
}

/** The content of the page's one slot, which is too large or too lively to be built anew for each refresh. */
let slotted: { key: string; content: Element; onShown(): void } | undefined;

/** Returns a placeholder, into which `fillSlot` puts `content`. The content stays untouched until `key` changes. */
export function slot(key: string, content: Element, onShown: () => void): Element {
  slotted = { key, content, onShown };
  return h('div.slot', { 'data-key': key, 'data-held': '' });
}

export function fillSlot(): void {
  const placeholder = document.querySelector('.slot:empty');
  if (!slotted || placeholder?.getAttribute('data-key') !== slotted.key) return;
  placeholder.append(slotted.content);
  slotted.onShown();
}

/** Changes only what differs, so that focus, a selection and typed text outlast each refresh. */
export function update(parent: Element, children: Child): void {
  const wanted = nodesOf(children);
  for (const [index, next] of wanted.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName || keyOf(old) !== keyOf(next)) old.replaceWith(next);
    else if (old instanceof Element && next instanceof Element) updateElement(old, next);
    else if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** An element whose `data-key` has changed is replaced instead of updated. */
function keyOf(node: Node): string | null {
  return node instanceof Element ? node.getAttribute('data-key') : null;
}

/**
 * Whether to skip updating an element that the user is pointing at, since nobody can click on a row that is replaced
 * every second. Touch screens are excepted, because `:hover` never ends there. An element is also skipped while it has
 * the attribute `data-held`.
 */
function isHeld(element: Element): boolean {
  if (element.hasAttribute('data-held')) return true;
  return element.matches('.holds:has(:focus-visible), .holds:hover') && matchMedia('(hover: hover)').matches;
}

function updateElement(old: Element, next: Element): void {
  if (isHeld(old)) return;
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  update(old, [...next.childNodes]);
}
