// A line plot of the last two minutes.

import { el } from "./html.js";
import { windowMs } from "./background.js";

/** A longer gap between points is an outage or a hidden tab, so no line is drawn across it. */
const gapMs = 5000;

const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Rounds up to 1, 2 or 5 times a power of ten. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}

/** @type {(title: string, unit: string, lines: Record<string, import("./background.js").Point[]>) => Content} */
export function plot(title, unit, lines) {
  const now = performance.now();
  const named = Object.entries(lines).map(([name, points]) => ({ name, points: points.filter((p) => p.at >= now - windowMs) }));
  const top = ceiling(Math.max(0, ...named.flatMap((line) => line.points.map((p) => p.value))));
  /** @type {(points: import("./background.js").Point[]) => string} */
  const path = (points) => points.map((p, i) => {
    const [x, y] = [100 - (100 * (now - p.at)) / windowMs, 100 - (100 * p.value) / top];
    return `${i > 0 && p.at - points[i - 1].at < gapMs ? "L" : "M"}${x.toFixed(2)} ${y.toFixed(2)}h0`;
  }).join("");
  return el("figure.plot",
    el("figcaption",
      el("h3", title, " ", el("span.muted", unit)),
      el("ul.legend", named.map(({ name, points }, i) => {
        const latest = points.at(-1);
        return el(`li.line${i}`, `${name} `, el("b", latest && now - latest.at < gapMs ? short.format(latest.value) : "–"));
      }))),
    el("div.axis", { "aria-hidden": true }, el("span", short.format(top)), el("span", "0")),
    el("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title} over the last two minutes` },
      el("path.grid", { d: "M0 0h100M0 50h100M0 100h100" }),
      named.map(({ points }, i) => el(`path.line${i}`, { d: path(points) }))),
    el("div.times", { "aria-hidden": true }, el("span", "2m ago"), el("span", "now")));
}
