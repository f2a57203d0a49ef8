/** @file Renders the filterable list of services. */

/** @import { RateHistory } from "./rates.js" */
/** @import { PageState, Service } from "./types.js" */

import { createElement, updateContent } from "./dom.js";
import { formatInteger, formatSI } from "./format.js";
import { MAX_ROWS, createTruncationNotice } from "./widgets.js";

/** The severities of a service, in the order in which the list shows them. */
const SEVERITY_ORDER = ["error", "warning", "ok"];

/**
 * Returns the service's name, or its address if it has no name.
 * @param {Service} service
 * @returns {string}
 */
export function getServiceLabel(service) {
  return service.name ?? service.address;
}

/**
 * Lists the services whose name or address contains filterText. Services with backends that are down come first,
 * so that truncation does not hide them.
 * @param {PageState} state
 * @param {RateHistory} serviceHistory
 * @param {string} filterText
 */
export function renderServiceList(state, serviceHistory, filterText) {
  const query = filterText.trim().toLowerCase();
  const matches = state.services.filter(({ name = "", address }) => `${name} ${address}`.toLowerCase().includes(query));
  /** @param {Service} service */
  const getSortKey = (service) => SEVERITY_ORDER.indexOf(getSeverity(state, service));
  const links = matches
    .toSorted((a, b) => getSortKey(a) - getSortKey(b))
    .slice(0, MAX_ROWS)
    .map((service) => createServiceLink(state, service, serviceHistory, filterText));
  const matchCount = query !== "" && `${formatInteger(matches.length)} of `;
  updateContent("service-count", matchCount, formatInteger(state.services.length));
  updateContent("services", links, createTruncationNotice(matches.length, "use the filter to find them."));
}

/**
 * @param {PageState} state
 * @param {Service} service
 * @returns {"ok" | "warning" | "error"}
 */
function getSeverity(state, service) {
  if (service.active_backends === 0) {
    return "error";
  }
  return state.down_counts[service.address] > 0 ? "warning" : "ok";
}

/**
 * @param {PageState} state
 * @param {Service} service
 * @param {RateHistory} serviceHistory
 * @param {string} filterText The link retains this text in its URL fragment.
 * @returns {Element}
 */
function createServiceLink(state, service, serviceHistory, filterText) {
  const fragment = new URLSearchParams({ service: getServiceLabel(service) });
  if (filterText !== "") {
    fragment.set("filter", filterText);
  }
  const packetRate = serviceHistory.getLatestRates(service.address).packets;
  const backendSummary = service.all_down ? "all down" : `${service.active_backends} of ${service.backends} active`;
  return createElement(
    "a.service",
    { href: `#${fragment}`, "aria-current": service.address === state.selected_service },
    createElement(`span.dot.${getSeverity(state, service)}`),
    createElement("strong", getServiceLabel(service)),
    createElement("span.number", formatSI(packetRate), createElement("small", " pkt/s")),
    createElement("small.address", service.name ? service.address : service.mode),
    createElement("small.number", backendSummary),
  );
}
