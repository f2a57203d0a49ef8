/**
 * @file The entry point of the status page. It polls the daemon's state and renders it. The URL fragment holds the
 * selected service and the filter text, so that a view can be shared as a link.
 */

/** @import { Counters } from "./rates.js" */
/** @import { PageState, Traffic } from "./types.js" */

import { createElement, getElement, updateContent } from "./dom.js";
import { formatTimeOfDay } from "./format.js";
import { DROPS_KEY, TOTALS_KEY, renderEvents, renderHeader, renderSidebar, renderTotals } from "./panels.js";
import { HISTORY_WINDOW_MS, RateHistory, sumValues } from "./rates.js";
import { renderServiceDetails } from "./service-details.js";
import { renderServiceList } from "./service-list.js";

const POLL_INTERVAL_MS = 1000;
const REQUEST_TIMEOUT_MS = 20_000;

const filterInput = /** @type {HTMLInputElement} */ (getElement("filter"));

const balancerHistory = new RateHistory(HISTORY_WINDOW_MS);
// The service list has no charts, so it needs only the latest rates.
const serviceHistory = new RateHistory(0);
let backendHistory = new RateHistory(HISTORY_WINDOW_MS);

/**
 * The accumulated increases of all services' counters. A plain sum would decrease when a service is removed.
 * @type {Counters}
 */
const accumulatedTraffic = { packets: 0, bits: 0, connections: 0 };

/** @type {PageState | undefined} */
let latestState;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let pollTimer;
let latestRequestNumber = 0;

/**
 * @param {string} name
 * @returns {string}
 */
function getFragmentParameter(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
}

/**
 * @param {(Traffic & {address: string})[]} items Services or backends.
 * @returns {Map<string, Counters>}
 */
function indexCountersByAddress(items) {
  return new Map(
    items.map(({ address, packets, bytes, connections }) => [address, { packets, bits: 8 * bytes, connections }]),
  );
}

/**
 * Adds the counters in state to the rate histories, and stores state in latestState.
 * @param {PageState} state
 */
function recordState(state) {
  const time = Date.parse(state.time);
  const previousCounters = indexCountersByAddress(latestState?.services ?? []);
  const currentCounters = indexCountersByAddress(state.services);
  for (const [address, counters] of currentCounters) {
    for (const [name, value] of Object.entries(counters)) {
      accumulatedTraffic[name] += Math.max(value - (previousCounters.get(address)?.[name] ?? 0), 0);
    }
  }
  const totals = { ...accumulatedTraffic, drops: sumValues(Object.values(state.drops)) };
  balancerHistory.addReading(time, new Map([[TOTALS_KEY, totals], [DROPS_KEY, state.drops]]));
  serviceHistory.addReading(time, currentCounters);
  if (state.selected_service !== latestState?.selected_service) {
    backendHistory = new RateHistory(HISTORY_WINDOW_MS);
  }
  backendHistory.addReading(time, indexCountersByAddress(state.backends));
  latestState = state;
}

/** @param {PageState} state */
function renderPage(state) {
  document.body.classList.remove("stale");
  updateContent("poll-error");
  renderHeader(state);
  renderTotals(balancerHistory);
  renderServiceList(state, serviceHistory, filterInput.value);
  renderServiceDetails(state, backendHistory);
  renderEvents(state);
  renderSidebar(state, balancerHistory);
  document.querySelector("main")?.removeAttribute("hidden");
}

/** @param {Error} error */
function renderPollError(error) {
  document.body.classList.add("stale");
  const staleNotice = latestState && `The page shows the state at ${formatTimeOfDay(latestState.time)}.`;
  const message = `The daemon is not responding: ${error.message}. `;
  updateContent("poll-error", createElement("p.note.error", message, staleNotice));
}

/** @returns {Promise<PageState>} */
async function fetchState() {
  const query = new URLSearchParams({ service: getFragmentParameter("service") });
  const response = await fetch(`state.json?${query}`, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (!response.ok) {
    throw new Error(await response.text());
  }
  return response.json();
}

/** Fetches and renders the state, and schedules the next poll unless the tab is hidden. */
async function pollState() {
  clearTimeout(pollTimer);
  latestRequestNumber++;
  const requestNumber = latestRequestNumber;
  /** @type {PageState | Error} */
  const result = await fetchState().catch((error) => error);
  // A later request, for example for another service, supersedes this one.
  if (requestNumber !== latestRequestNumber) {
    return;
  }
  if (!document.hidden) {
    pollTimer = setTimeout(pollState, POLL_INTERVAL_MS);
  }
  if (result instanceof Error) {
    renderPollError(result);
    return;
  }
  recordState(result);
  renderPage(result);
}

filterInput.value = getFragmentParameter("filter");
filterInput.addEventListener("input", () => {
  if (latestState) {
    renderServiceList(latestState, serviceHistory, filterInput.value);
  }
});
window.addEventListener("hashchange", pollState);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) {
    pollState();
  }
});
pollState();
