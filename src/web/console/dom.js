// Views are plain descriptions, which `render` patches into the document. It touches only what has
// changed, so focus, selection and scrolling outlast a refresh. A string is always text, never markup.

const SVG = "http://www.w3.org/2000/svg";
const TEXT = "#text";
const rendered = new WeakMap();

/**
 * Describes an element, as in `h("a.button", { href }, "Open")`. A child may be a list, or nothing. A `key` identifies a row
 * that can move.
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, ...rest } = props ?? {};
  return { tag, key, props: { ...rest, class: [...classes, rest.class].filter(Boolean).join(" ") || null }, children };
}

export function render(parent, ...children) {
  const views = children.flat(Infinity).map(normalize);
  const old = new Map([...parent.childNodes].map((node) => [rendered.get(node)?.identity, node]));
  const nodes = views.map((view, index) => {
    if (!view) return null;
    const identity = view.key === undefined ? `${view.tag} at ${index}` : `${view.tag} named ${view.key}`;
    const node = old.get(identity) ?? create(parent, view.tag);
    old.delete(identity);
    update(node, view);
    rendered.set(node, { identity, props: view.props });
    return node;
  });
  old.forEach((node) => node.remove());
  arrange(parent, nodes.filter(Boolean));
}

function normalize(child) {
  if (child === null || child === undefined || child === false || child === "") return null;
  return typeof child === "object" ? child : { tag: TEXT, text: String(child) };
}

function create(parent, tag) {
  if (tag === TEXT) return document.createTextNode("");
  return tag === "svg" || parent.namespaceURI === SVG ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, { tag, text, props, children }) {
  if (tag === TEXT) {
    if (node.data !== text) node.data = text;
    return;
  }
  const before = rendered.get(node)?.props ?? {};
  render(node, children);
  for (const name of Object.keys({ ...before, ...props })) {
    if (name === "checked" || props[name] !== before[name]) assign(node, name, props[name]);
  }
}

function assign(node, name, value) {
  if (name.startsWith("on") || name === "checked") node[name] = value;
  else if (name === "style") Object.assign(node.style, value);
  else if (name === "value") node.value = node === document.activeElement ? node.value : (value ?? "");
  else if (value === null || value === undefined || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}

/**
 * Puts the children of `parent` in the order of `nodes`. Moving the focused node would take its focus away, so its siblings
 * are moved instead.
 */
function arrange(parent, nodes) {
  let cursor = parent.firstChild;
  for (const node of nodes) {
    if (node === cursor || node.contains(document.activeElement)) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}
