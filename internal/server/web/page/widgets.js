/** @file Small elements that several sections of the page use. */

/** @import { Content } from "./dom.js" */

import { createElement } from "./dom.js";
import { formatInteger } from "./format.js";

/** The number of rows at which the list of services and the table of backends are truncated. */
export const MAX_ROWS = 200;

/**
 * Creates a colored label.
 * @param {"ok" | "warning" | "error" | "neutral"} severity
 * @param {...Content} content
 * @returns {Element}
 */
export function createBadge(severity, ...content) {
  return createElement(`span.badge.${severity}`, content);
}

/**
 * Creates the text that replaces an empty list.
 * @param {...Content} content
 * @returns {Element}
 */
export function createPlaceholder(...content) {
  return createElement("p.placeholder", content);
}

/**
 * Creates a notice about the rows beyond MAX_ROWS, if there are any.
 * @param {number} rowCount
 * @param {string} remedy How the user can see the omitted rows.
 * @returns {Content}
 */
export function createTruncationNotice(rowCount, remedy) {
  return rowCount > MAX_ROWS && createPlaceholder(`${formatInteger(rowCount - MAX_ROWS)} more; ${remedy}`);
}
