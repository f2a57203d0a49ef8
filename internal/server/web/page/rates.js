/** @file Converts cumulative counters to rates, and retains the recent rates for charts. */

/** The time span of a chart, in milliseconds. */
export const HISTORY_WINDOW_MS = 120_000;

/** @typedef {Record<string, number>} Counters Cumulative values by counter name, such as "packets". */

/** @typedef {Record<string, number>} Rates Increases per second by counter name. */

/**
 * @typedef {object} Sample
 * @property {number} time Milliseconds since the Unix epoch.
 * @property {Map<string, Rates>} ratesByKey
 */

/**
 * @param {number[]} values
 * @returns {number}
 */
export function sumValues(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** Computes and retains the rates of a set of objects. Each object has a key, such as a backend's address. */
export class RateHistory {
  /**
   * The retained samples, oldest first.
   * @type {Sample[]}
   */
  samples = [];

  /** @type {{time: number, countersByKey: Map<string, Counters>} | undefined} */
  #previousReading;

  #windowMs;

  /** @param {number} windowMs How long a sample is retained. With 0, only the latest sample is. */
  constructor(windowMs) {
    this.#windowMs = windowMs;
  }

  /**
   * Adds a sample with the rates since the previous reading.
   * @param {number} time Milliseconds since the Unix epoch.
   * @param {Map<string, Counters>} countersByKey
   */
  addReading(time, countersByKey) {
    const previous = this.#previousReading;
    // The daemon may return the same cached snapshot twice.
    if (time === previous?.time) {
      return;
    }
    this.#previousReading = { time, countersByKey };
    // A sample is later than time only if the daemon's clock was set back.
    this.samples = this.samples.filter((sample) => sample.time >= time - this.#windowMs && sample.time < time);
    if (!previous || time < previous.time) {
      return;
    }
    const elapsedSeconds = (time - previous.time) / 1000;
    const ratesByKey = new Map();
    for (const [key, counters] of countersByKey) {
      ratesByKey.set(key, computeRates(previous.countersByKey.get(key) ?? {}, counters, elapsedSeconds));
    }
    this.samples.push({ time, ratesByKey });
  }

  /**
   * Returns the latest rates of one object. The result is empty until there are two readings.
   * @param {string} key
   * @returns {Partial<Rates>}
   */
  getLatestRates(key) {
    return this.samples.at(-1)?.ratesByKey.get(key) ?? {};
  }
}

/**
 * Computes the rate of each counter. A counter that decreased is assumed to have been reset to 0.
 * @param {Counters} previous
 * @param {Counters} current
 * @param {number} elapsedSeconds
 * @returns {Rates}
 */
function computeRates(previous, current, elapsedSeconds) {
  /** @type {Rates} */
  const rates = {};
  for (const [name, value] of Object.entries(current)) {
    const previousValue = previous[name] ?? 0;
    const increase = value >= previousValue ? value - previousValue : value;
    rates[name] = increase / elapsedSeconds;
  }
  return rates;
}
