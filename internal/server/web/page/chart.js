/** @file Draws charts as SVG elements, which stretch to the size that page.css gives them. */

/** @import { Content } from "./dom.js" */
/** @import { Rates, Sample } from "./rates.js" */

import { createElement } from "./dom.js";
import { formatSI } from "./format.js";
import { HISTORY_WINDOW_MS, sumValues } from "./rates.js";

/** The width and height of each SVG's coordinate system. */
const VIEW_BOX_SIZE = 1000;
/** The time span of a chart that has few samples, in milliseconds. */
const MIN_TIME_SPAN_MS = 20_000;
/** The maximum of a y axis is one of these numbers times a power of ten. */
const AXIS_STEPS = [1, 1.5, 2, 3, 4, 6, 8, 10];

/**
 * @typedef {object} Series One layer of a stacked area chart.
 * @property {string} colorClass A color class of page.css.
 * @property {(ratesByKey: Map<string, Rates>) => number} getValue Returns the series' value in a sample.
 */

/**
 * Creates a small stacked area chart without axes.
 * @param {Sample[]} samples
 * @param {Series[]} seriesList
 * @returns {Element}
 */
export function createSparkline(samples, seriesList) {
  return createSVG("sparkline", plotStackedAreas(samples, seriesList).paths);
}

/**
 * Creates a stacked area chart with labeled axes.
 * @param {Sample[]} samples
 * @param {Series[]} seriesList
 * @param {string} caption
 * @returns {Element}
 */
export function createAreaChart(samples, seriesList, caption) {
  const { paths, yMax, timeSpanMs } = plotStackedAreas(samples, seriesList);
  const gridLines = [0, VIEW_BOX_SIZE / 2, VIEW_BOX_SIZE].map((y) => `M0,${y}H${VIEW_BOX_SIZE}`).join("");
  const yLabels = [yMax, yMax / 2, 0].map(formatSI);
  const xLabels = [`${Math.round(timeSpanMs / 1000)} s ago`, caption, "now"];
  return createElement(
    "div.chart",
    createElement("div.y-axis", yLabels.map((label) => createElement("span", label))),
    createSVG("plot", createElement("path.grid", { d: gridLines }), paths),
    createElement("div.x-axis", xLabels.map((label) => createElement("span", label))),
  );
}

/**
 * Creates a horizontal bar with the given segments from left to right.
 * @param {{colorClass: string, fraction: number}[]} segments Each fraction is of the bar's width, from 0 to 1.
 * @returns {Element}
 */
export function createBar(segments) {
  const rectangles = [];
  let x = 0;
  for (const { colorClass, fraction } of segments) {
    const width = Math.round(VIEW_BOX_SIZE * fraction);
    rectangles.push(createElement(`rect.${colorClass}`, { x, width, height: VIEW_BOX_SIZE }));
    x += width;
  }
  return createSVG("bar", rectangles);
}

/**
 * Returns an area and an outline for each series, with the scales of both axes.
 * @param {Sample[]} samples
 * @param {Series[]} seriesList The first series is at the bottom of the stack.
 * @returns {{paths: Content, yMax: number, timeSpanMs: number}}
 */
function plotStackedAreas(samples, seriesList) {
  const valuesBySample = samples.map(({ ratesByKey }) => seriesList.map((series) => series.getValue(ratesByKey)));
  const yMax = computeAxisMaximum(Math.max(0, ...valuesBySample.map(sumValues)));
  const startTime = samples.at(0)?.time ?? 0;
  const endTime = samples.at(-1)?.time ?? 0;
  const timeSpanMs = Math.min(HISTORY_WINDOW_MS, Math.max(MIN_TIME_SPAN_MS, endTime - startTime));
  if (samples.length < 2) {
    return { paths: [], yMax, timeSpanMs };
  }

  /** @param {number} seriesCount The number of series below the returned line of "x,y" points. */
  const computeBoundary = (seriesCount) =>
    samples.map(({ time }, index) => {
      const x = VIEW_BOX_SIZE * (1 - (endTime - time) / timeSpanMs);
      const y = VIEW_BOX_SIZE * (1 - sumValues(valuesBySample[index].slice(0, seriesCount)) / yMax);
      return `${Math.round(x)},${Math.round(y)}`;
    });
  const paths = seriesList.map(({ colorClass }, index) => {
    const upperEdge = computeBoundary(index + 1).join("L");
    const lowerEdge = computeBoundary(index).toReversed().join("L");
    return [
      createElement(`path.area.${colorClass}`, { d: `M${upperEdge}L${lowerEdge}Z` }),
      createElement(`path.line.${colorClass}`, { d: `M${upperEdge}` }),
    ];
  });
  // Lower series are painted last, so that they cover the outline of a higher series whose value is 0.
  return { paths: paths.toReversed(), yMax, timeSpanMs };
}

/**
 * Returns the smallest round number that is greater than value.
 * @param {number} value
 * @returns {number}
 */
function computeAxisMaximum(value) {
  const powerOfTen = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return powerOfTen * (AXIS_STEPS.find((step) => step * powerOfTen > value) ?? 10);
}

/**
 * @param {string} className
 * @param {...Content} shapes
 * @returns {Element}
 */
function createSVG(className, ...shapes) {
  const viewBox = `0 0 ${VIEW_BOX_SIZE} ${VIEW_BOX_SIZE}`;
  return createElement(`svg.${className}`, { viewBox, preserveAspectRatio: "none", "aria-hidden": true }, shapes);
}
