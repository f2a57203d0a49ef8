/** @file Formats numbers and times for display. */

/** The text for a value that is not known yet, such as a rate before the second poll. */
const UNKNOWN_VALUE = "–";
const SI_PREFIXES = ["", "k", "M", "G", "T", "P", "E"];
const THREE_DIGIT_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/**
 * Formats a number with three significant digits and an SI prefix, like 980 or 12.3k.
 * @param {number | undefined} value
 * @returns {string}
 */
export function formatSI(value) {
  if (value === undefined) {
    return UNKNOWN_VALUE;
  }
  let prefixIndex = 0;
  // 999.5 is the smallest value that rounds to four digits.
  while (value >= 999.5) {
    value /= 1000;
    prefixIndex++;
  }
  return THREE_DIGIT_FORMAT.format(value) + SI_PREFIXES[prefixIndex];
}

/**
 * Formats an integer with thousands separators.
 * @param {number} count
 * @returns {string}
 */
export function formatInteger(count) {
  return count.toLocaleString("en");
}

/**
 * @param {number | undefined} fraction A value from 0 to 1.
 * @returns {string}
 */
export function formatPercent(fraction) {
  return fraction === undefined ? UNKNOWN_VALUE : `${(100 * fraction).toFixed(1)}%`;
}

/**
 * Formats the local time of day on a 24-hour clock.
 * @param {string} time An RFC 3339 timestamp.
 * @returns {string}
 */
export function formatTimeOfDay(time) {
  return new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
}

/**
 * Formats the duration between two RFC 3339 timestamps in its two largest units, like "3h 12m".
 * @param {string} startTime
 * @param {string} endTime
 * @returns {string}
 */
export function formatDuration(startTime, endTime) {
  const seconds = Math.max(0, Math.floor((Date.parse(endTime) - Date.parse(startTime)) / 1000));
  const components = [
    { count: Math.floor(seconds / 86400), unit: "d" },
    { count: Math.floor(seconds / 3600) % 24, unit: "h" },
    { count: Math.floor(seconds / 60) % 60, unit: "m" },
    { count: seconds % 60, unit: "s" },
  ];
  const firstIndex = components.findIndex(({ count }) => count > 0);
  if (firstIndex < 0) {
    return "0s";
  }
  return components
    .slice(firstIndex, firstIndex + 2)
    .map(({ count, unit }) => count + unit)
    .join(" ");
}
