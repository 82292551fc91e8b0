// Words numbers and times.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(n: number) => string} */
export const count = (n) => n.toLocaleString("en");

/** @type {(n: number) => string} */
export const rate = (n) => (n >= 1e4 ? compact.format(n) : count(Number(n.toFixed(n < 10 ? 1 : 0))));

/** @type {(n: number, noun: string) => string} */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @type {(seconds: number | undefined, digits?: number) => string} */
export function duration(seconds, digits = 3) {
  if (seconds === undefined) return "–";
  const rounded = Number(seconds.toPrecision(digits));
  const [scale, unit] = rounded >= 1 || rounded === 0 ? [1, "s"] : rounded >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${count(Number((rounded * scale).toPrecision(digits)))} ${unit}`;
}

/** @type {(seconds: number) => string} */
export function age(seconds) {
  const [size, unit] = seconds >= 172800 ? [86400, "day"] : seconds >= 7200 ? [3600, "hour"] : seconds >= 120 ? [60, "minute"] : [1, "second"];
  return plural(Math.floor(seconds / size), unit);
}

/** @type {(time: string | number) => string} */
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** @type {(time: string, now: string) => string} */
export function moment(time, now) {
  const day = (/** @type {string} */ t) => new Date(t).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  return day(time) === day(now) ? clock(time) : `${day(time)} ${clock(time)}`;
}

/** @type {(share: number | undefined) => string} */
export const percent = (share) => (share === undefined ? "–" : `${Number((100 * share).toPrecision(share < 0.995 ? 2 : 3))}%`);

/** @type {(n: number) => string} */
export const bytes = (n) => n.toLocaleString("en", { notation: "compact", style: "unit", unit: "byte", unitDisplay: "narrow" }).replace("BB", "GB");

/** @type {(text: string, most: number) => string} */
export const shorten = (text, most) => (text.length <= most ? text : `${text.slice(0, most - 1)}…`);
