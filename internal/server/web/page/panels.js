/** @file Renders the sections that describe the whole balancer: the header, totals, events and sidebar. */

/** @import { Content } from "./dom.js" */
/** @import { RateHistory, Rates } from "./rates.js" */
/** @import { BGPStatus, ClusterMember, ClusterStatus, LogEvent, PageState } from "./types.js" */

import { createBar, createSparkline } from "./chart.js";
import { createElement, updateContent } from "./dom.js";
import { formatDuration, formatInteger, formatPercent, formatSI, formatTimeOfDay } from "./format.js";
import { createBadge, createPlaceholder } from "./widgets.js";

/** The key, in the balancer's RateHistory, of the counters named in TOTAL_TILES. */
export const TOTALS_KEY = "totals";
/** The key, in the balancer's RateHistory, of the counters by drop reason. */
export const DROPS_KEY = "drops";

const TOTAL_TILES = [
  { counterName: "packets", title: "Packets", colorClass: "series-0" },
  { counterName: "bits", title: "Bits", colorClass: "series-1" },
  { counterName: "connections", title: "New connections", colorClass: "series-2" },
  { counterName: "drops", title: "Drops", colorClass: "error" },
];

/** @type {Partial<Record<string, string>>} */
const SEVERITY_BY_LOG_LEVEL = { WARN: "warning", ERROR: "error" };

const MAX_LISTED_NAMES = 8;

/** @param {PageState} state */
export function renderHeader(state) {
  document.title = `lbctl on ${state.host}`;
  const unreadyLabel = state.drained ? "drained" : "not ready";
  const details = [
    ...state.interfaces.map(({ name, xdp }) => `${name} (${xdp} XDP)`),
    `up ${formatDuration(state.started, state.time)}`,
    state.version,
  ];
  updateContent(
    "node",
    createElement("span", state.host),
    state.unready ? createBadge("error", unreadyLabel) : createBadge("ok", "ready"),
    createElement("small", details.join(" · ")),
  );
  updateContent(
    "notes",
    state.unready && createElement("p.note.error", state.unready),
    state.notes.map((note) => createElement("p.note.warning", note)),
  );
}

/** @param {RateHistory} balancerHistory */
export function renderTotals(balancerHistory) {
  const latestRates = balancerHistory.getLatestRates(TOTALS_KEY);
  const tiles = TOTAL_TILES.map(({ counterName, title, colorClass }) => {
    /** @param {Map<string, Rates>} ratesByKey */
    const getValue = (ratesByKey) => ratesByKey.get(TOTALS_KEY)?.[counterName] ?? 0;
    const latestRate = createElement("strong", formatSI(latestRates[counterName]));
    return createElement(
      "section.card.tile",
      { id: counterName },
      createElement("h2", title),
      createElement("p", latestRate, createElement("small", " per second")),
      createSparkline(balancerHistory.samples, [{ colorClass, getValue }]),
    );
  });
  updateContent("totals", tiles);
}

/** @param {PageState} state */
export function renderEvents({ events }) {
  const placeholder = events.length === 0 && createPlaceholder("None since the daemon started.");
  updateContent("events", events.map(createEventRow), placeholder);
}

/**
 * @param {LogEvent} event
 * @returns {Element}
 */
function createEventRow({ time, level, message, attrs = {} }) {
  const { service, ...otherAttributes } = attrs;
  const attributeElements = Object.entries(otherAttributes).map(([name, value]) => [
    " ",
    createElement("span.attribute", createElement("small", name.replaceAll("_", " ")), ` ${value}`),
  ]);
  return createElement(
    "div.event",
    createElement("time", { datetime: time, title: time }, formatTimeOfDay(time)),
    createElement(`span.dot.${SEVERITY_BY_LOG_LEVEL[level] ?? "neutral"}`),
    createElement("span", createElement("strong", message), " ", service, attributeElements),
  );
}

/**
 * @param {PageState} state
 * @param {RateHistory} balancerHistory
 */
export function renderSidebar(state, balancerHistory) {
  updateContent(
    "sidebar",
    createDropsCard(state.drops, balancerHistory.getLatestRates(DROPS_KEY)),
    createFlowTableCard(state.flows_live, state.max_flows),
    state.bgp && createBGPCard(state.bgp),
    state.cluster && createClusterCard(state.cluster),
  );
}

/**
 * @param {Record<string, number>} countByReason
 * @param {Partial<Rates>} rateByReason
 * @returns {Element}
 */
function createDropsCard(countByReason, rateByReason) {
  const rows = Object.entries(countByReason)
    .filter(([, count]) => count > 0)
    .map(([reason, count]) => {
      const rate = rateByReason[reason] ?? 0;
      const rateBadge = rate > 0 && createBadge("error", `${formatSI(rate)}/s`);
      return createCardRow(createElement("code", reason), rateBadge, " ", formatInteger(count));
    });
  return createCard("Drops", "by reason", rows, rows.length === 0 && createPlaceholder("No packet has been dropped."));
}

/**
 * @param {number} flowCount
 * @param {number} capacity
 * @returns {Element}
 */
function createFlowTableCard(flowCount, capacity) {
  const utilization = flowCount / capacity;
  return createCard(
    "Flow table",
    `${formatPercent(utilization)} full`,
    createBar([{ colorClass: "series-0", fraction: Math.min(utilization, 1) }]),
    createCardRow("Live flows", `${formatInteger(flowCount)} of ${formatInteger(capacity)}`),
  );
}

/**
 * @param {BGPStatus} bgp
 * @returns {Element}
 */
function createBGPCard(bgp) {
  const routes = bgp.routes ?? [];
  // A demoted route has a lower preference, because its VIP has no healthy backend.
  const demotedVIPs = routes.filter((route) => route.demoted).map((route) => route.vip);
  const peerRows = (bgp.peers ?? []).map((peer) =>
    createCardRow(
      [peer.address, createElement("small", ` AS ${peer.asn}`)],
      peer.bfd && createBadge(peer.bfd === "up" ? "ok" : "error", `BFD ${peer.bfd}`),
      " ",
      createBadge(peer.established ? "ok" : "error", peer.state),
    ),
  );
  return createCard(
    "BGP",
    `AS ${bgp.asn}`,
    peerRows,
    createCardRow("VIPs announced", formatInteger(routes.length)),
    createListWarning("Demoted", demotedVIPs),
  );
}

/**
 * @param {ClusterStatus} cluster
 * @returns {Element}
 */
function createClusterCard({ members, disagreements }) {
  return createCard(
    "Cluster",
    `${members.length} members`,
    members.map((member) => createCardRow(member.address, createMemberBadge(member))),
    createListWarning("Tables differ", disagreements ?? []),
  );
}

/**
 * @param {ClusterMember} member
 * @returns {Element}
 */
function createMemberBadge(member) {
  if (!member.self && !member.connected) {
    return createBadge("error", "unreachable");
  }
  if (member.drained) {
    return createBadge("warning", "drained");
  }
  return createBadge("ok", member.self ? "self" : "connected");
}

/**
 * Creates a warning that lists up to MAX_LISTED_NAMES names, unless names is empty.
 * @param {string} label
 * @param {string[]} names
 * @returns {Content}
 */
function createListWarning(label, names) {
  const omittedCount = names.length - MAX_LISTED_NAMES;
  const suffix = omittedCount > 0 ? ` and ${formatInteger(omittedCount)} more` : "";
  const text = `${label}: ${names.slice(0, MAX_LISTED_NAMES).join(", ")}${suffix}`;
  return names.length > 0 && createElement("p.note.warning", text);
}

/**
 * @param {string} title
 * @param {string} subtitle
 * @param {...Content} content
 * @returns {Element}
 */
function createCard(title, subtitle, ...content) {
  return createElement("section.card", createElement("h2", title, " ", createElement("small", subtitle)), content);
}

/**
 * @param {Content} label
 * @param {...Content} values
 * @returns {Element}
 */
function createCardRow(label, ...values) {
  return createElement("div.card-row", createElement("span", label), createElement("span.number", values));
}
