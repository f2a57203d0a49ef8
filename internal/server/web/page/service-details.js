/**
 * @file Renders the selected service: its settings, traffic chart, backends and slot states. A slot is an entry of
 * the service's hash table, which assigns flows to backends.
 */

/** @import { Series } from "./chart.js" */
/** @import { Content } from "./dom.js" */
/** @import { RateHistory, Rates } from "./rates.js" */
/** @import { Backend, PageState, Service } from "./types.js" */

import { createAreaChart, createBar } from "./chart.js";
import { createElement, updateContent } from "./dom.js";
import { formatDuration, formatInteger, formatPercent, formatSI } from "./format.js";
import { sumValues } from "./rates.js";
import { getServiceLabel } from "./service-list.js";
import { MAX_ROWS, createBadge, createPlaceholder, createTruncationNotice } from "./widgets.js";

/** The number of classes series-N in page.css. Further backends share one series in the neutral color. */
const SERIES_COLOR_COUNT = 8;

/** @type {Partial<Record<Backend["state"], "ok" | "warning">>} */
const SEVERITY_BY_BACKEND_STATE = { active: "ok", draining: "warning" };

/** The columns of the backend table, each with the selector of its header cell. */
const BACKEND_COLUMNS = [
  ["th", "Backend"],
  ["th", "State"],
  ["th.number", "Weight"],
  ["th", "Share of slots"],
  ["th", "Share of traffic"],
  ["th.number", "pkt/s"],
  ["th.number", "bit/s"],
  ["th.number", "conn/s"],
];

/**
 * @typedef {object} BackendRow
 * @property {Backend} backend
 * @property {string} colorClass
 * @property {Partial<Rates>} rates
 * @property {number | undefined} trafficShare The fraction of the service's packets, if the service has traffic.
 */

/**
 * @param {PageState} state
 * @param {RateHistory} backendHistory
 */
export function renderServiceDetails(state, backendHistory) {
  const service = state.services.find(({ address }) => address === state.selected_service);
  if (!service) {
    const command = createElement("code", "lbctl service add");
    updateContent("service", createPlaceholder("No services. Add one with ", command, "."));
    return;
  }
  updateContent(
    "service",
    createTitle(service),
    createAreaChart(backendHistory.samples, buildBackendSeries(state.backends), "packets per second, by backend"),
    createBackendTable(buildBackendRows(state.backends, backendHistory), state.time),
    createSlotSummary(service),
  );
}

/**
 * @param {Service} service
 * @returns {Element}
 */
function createTitle(service) {
  const settings = {
    mode: service.mode,
    hash: service.hash,
    check: service.health.type,
    tracking: service.tracking,
    table: service.fingerprint,
  };
  const settingElements = Object.entries(settings).map(([name, value]) =>
    createElement("span", createElement("small", name), " ", value),
  );
  return createElement(
    "div.title",
    createElement("h2", getServiceLabel(service), " ", service.name && createElement("small", service.address)),
    createElement("div.settings", settingElements),
  );
}

/**
 * @param {number} backendIndex
 * @returns {string}
 */
function getColorClass(backendIndex) {
  return backendIndex < SERIES_COLOR_COUNT ? `series-${backendIndex}` : "neutral";
}

/**
 * Returns a series of packet rates for each backend that has its own color, and one for all other backends.
 * @param {Backend[]} backends
 * @returns {Series[]}
 */
function buildBackendSeries(backends) {
  const coloredAddresses = backends.slice(0, SERIES_COLOR_COUNT).map(({ address }) => address);
  /** @type {Series[]} */
  const seriesList = coloredAddresses.map((address, index) => ({
    colorClass: getColorClass(index),
    getValue: (ratesByAddress) => ratesByAddress.get(address)?.packets ?? 0,
  }));
  if (backends.length > SERIES_COLOR_COUNT) {
    seriesList.push({
      colorClass: getColorClass(SERIES_COLOR_COUNT),
      getValue: (ratesByAddress) => {
        const otherEntries = [...ratesByAddress].filter(([address]) => !coloredAddresses.includes(address));
        return sumValues(otherEntries.map(([, rates]) => rates.packets));
      },
    });
  }
  return seriesList;
}

/**
 * @param {Backend[]} backends
 * @param {RateHistory} backendHistory
 * @returns {BackendRow[]}
 */
function buildBackendRows(backends, backendHistory) {
  const totalPacketRate = sumValues(backends.map(({ address }) => backendHistory.getLatestRates(address).packets ?? 0));
  return backends.map((backend, index) => {
    const rates = backendHistory.getLatestRates(backend.address);
    const trafficShare = totalPacketRate > 0 ? (rates.packets ?? 0) / totalPacketRate : undefined;
    return { backend, colorClass: getColorClass(index), rates, trafficShare };
  });
}

/**
 * @param {BackendRow[]} rows
 * @param {string} currentTime
 * @returns {Content}
 */
function createBackendTable(rows, currentTime) {
  if (rows.length === 0) {
    return createPlaceholder("No backends. Add some with ", createElement("code", "lbctl backend add"), ".");
  }
  // The largest share fills a bar. Both columns use this scale, so they are comparable for any backend count.
  const maxShare = Math.max(...rows.map((row) => Math.max(row.backend.share, row.trafficShare ?? 0))) || 1;
  // In a truncated table, unhealthy backends come first so that they are not omitted.
  const orderedRows =
    rows.length > MAX_ROWS ? rows.toSorted((a, b) => Number(a.backend.healthy) - Number(b.backend.healthy)) : rows;
  const headerCells = BACKEND_COLUMNS.map(([selector, title]) => createElement(selector, title));
  const table = createElement(
    "table",
    createElement("thead", createElement("tr", headerCells)),
    orderedRows.slice(0, MAX_ROWS).map((row) => createBackendRowGroup(row, maxShare, currentTime)),
  );
  return [
    createElement("div.scrollable", table),
    createTruncationNotice(rows.length, "'lbctl backend list' shows all backends."),
  ];
}

/**
 * Creates the backend's table row, and a second row with its problem if it has one.
 * @param {BackendRow} row
 * @param {number} maxShare
 * @param {string} currentTime
 * @returns {Element}
 */
function createBackendRowGroup({ backend, colorClass, rates, trafficShare }, maxShare, currentTime) {
  /** @param {number | undefined} share */
  const createShareCell = (share) => {
    const bar = createBar([{ colorClass, fraction: (share ?? 0) / maxShare }]);
    return createElement("td", createElement("div.share", bar, createElement("span.number", formatPercent(share))));
  };
  const severity = backend.healthy ? (SEVERITY_BY_BACKEND_STATE[backend.state] ?? "neutral") : "error";
  // warmth is the percentage of its normal traffic that the backend receives during slow start.
  const stateBadge = createBadge(severity, backend.state, backend.warmth && `, slow start ${backend.warmth}%`);
  const mainRow = createElement(
    "tr",
    createElement("td.address", createElement(`span.swatch.${colorClass}`), backend.address),
    createElement("td", stateBadge, backend.backup && createElement("small", " backup")),
    createElement("td.number", backend.weight),
    createShareCell(backend.share),
    createShareCell(trafficShare),
    [rates.packets, rates.bits, rates.connections].map((rate) => createElement("td.number", formatSI(rate))),
  );
  if (!backend.problem) {
    return createElement("tbody", mainRow);
  }
  const duration = backend.health_since && ` for ${formatDuration(backend.health_since, currentTime)}`;
  const problemCell = createElement(
    "td",
    { colspan: BACKEND_COLUMNS.length },
    backend.problem,
    duration && createElement("small", duration),
  );
  return createElement("tbody", mainRow, createElement("tr.problem", problemCell));
}

/**
 * Creates a bar and a legend with the number of slots in each state. A slot is adopting after a change of its backend,
 * then holding while tracked flows still go to other backends, and otherwise settled.
 * @param {Service} service
 * @returns {Element}
 */
function createSlotSummary({ slots: slotCount, adopting_slots: adoptingCount, holding_slots: holdingCount }) {
  const states = [
    { name: "settled", count: slotCount - adoptingCount - holdingCount, colorClass: "series-1" },
    { name: "adopting", count: adoptingCount, colorClass: "series-3" },
    { name: "holding", count: holdingCount, colorClass: "series-2" },
  ];
  return createElement(
    "div.slots",
    createElement("small", "Slots"),
    createBar(states.map(({ count, colorClass }) => ({ colorClass, fraction: count / slotCount }))),
    states.map(({ name, count, colorClass }) =>
      createElement("small", createElement(`span.swatch.${colorClass}`), `${formatInteger(count)} ${name}`),
    ),
  );
}
