/** @file Creates and updates DOM elements. Strings become only text nodes or attribute values, never markup. */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "rect"]);

/**
 * @typedef {Node | string | number | false | null | undefined | Content[]} Content
 * The children of an element. Arrays are flattened, and false, null and undefined are omitted.
 */

/** @typedef {Record<string, string | number | boolean>} Attributes */

/**
 * Creates an element, for example createElement("td.number", { title: "Packets" }, "12.3k").
 * @param {string} selector A tag name, followed by class names that each start with a dot.
 * @param {...(Attributes | Content)} content An optional plain object of attributes, followed by the children.
 * @returns {Element}
 */
export function createElement(selector, ...content) {
  const [tag, ...classNames] = selector.split(".");
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  if (classNames.length > 0) {
    element.setAttribute("class", classNames.join(" "));
  }
  if (content[0]?.constructor === Object) {
    const attributes = /** @type {Attributes} */ (content.shift());
    for (const [name, value] of Object.entries(attributes)) {
      element.setAttribute(name, String(value));
    }
  }
  appendContent(element, /** @type {Content[]} */ (content));
  return element;
}

/**
 * @param {Element} parent
 * @param {Content} content
 */
function appendContent(parent, content) {
  if (Array.isArray(content)) {
    content.forEach((child) => appendContent(parent, child));
  } else if (content instanceof Node) {
    parent.append(content);
  } else if (content !== false && content !== null && content !== undefined) {
    parent.append(String(content));
  }
}

/**
 * Returns the element of index.html that has the given ID.
 * @param {string} id
 * @returns {HTMLElement}
 */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Sets the children of the element that has the given ID. Only nodes that differ are modified, so that an update
 * does not disturb the text selection, the focus, or a click in progress.
 * @param {string} id
 * @param {...Content} content
 */
export function updateContent(id, ...content) {
  patchChildren(getElement(id), createElement("div", content));
}

/**
 * Modifies the children of target to equal those of template. It may move nodes from template to target.
 * @param {Element} target
 * @param {Element} template
 */
function patchChildren(target, template) {
  const templateChildren = [...template.childNodes];
  for (const [index, templateChild] of templateChildren.entries()) {
    if (index < target.childNodes.length) {
      patchNode(target.childNodes[index], templateChild);
    } else {
      target.append(templateChild);
    }
  }
  while (target.childNodes.length > templateChildren.length) {
    target.lastChild?.remove();
  }
}

/**
 * Modifies target to equal template, or replaces target with template.
 * @param {ChildNode} target
 * @param {ChildNode} template
 */
function patchNode(target, template) {
  if (target.isEqualNode(template)) {
    return;
  }
  if (!(target instanceof Element && template instanceof Element) || target.nodeName !== template.nodeName) {
    target.replaceWith(template);
    return;
  }
  for (const name of target.getAttributeNames()) {
    if (!template.hasAttribute(name)) {
      target.removeAttribute(name);
    }
  }
  for (const { name, value } of template.attributes) {
    target.setAttribute(name, value);
  }
  patchChildren(target, template);
}
