// Numbers with their units.

const TIMES = [[86400, "days", 2], [3600, "h", 2], [60, "min", 2], [1, "s", 1], [0.001, "ms", 0]];
const SIZES = [[1e12, "TB", 1], [1e9, "GB", 1], [1e6, "MB", 1], [1e3, "kB", 0]];

export const figure = (value) => value.toFixed(value < 9.95 ? 1 : 0);

function scaled(value, units) {
  const [size, name] = units.find(([size, , least]) => value >= size * least) ?? units.at(-1);
  return `${figure(value / size)} ${name}`;
}

export const duration = (seconds) => scaled(seconds, TIMES);
export const bytes = (count) => scaled(count, SIZES);

/** The decimals that tell apart times which lie `step` seconds from each other. */
export const decimalsFor = (step) => (step > 0 ? Math.min(9, Math.max(3, 1 - Math.floor(Math.log10(step)))) : 3);

/** The date and time of day in the browser's zone. Its clock has microseconds at best. */
export function timeOfDay(ns, decimals = 0) {
  const digits = Math.min(decimals, 6);
  const ticks = Math.round(ns / 10 ** (9 - digits));
  const fraction = digits ? `.${String(ticks % 10 ** digits).padStart(digits, "0")}` : "";
  // Swedish writes dates in the ISO order, which nobody can misread.
  return new Date(1000 * Math.floor(ticks / 10 ** digits)).toLocaleString("sv") + fraction;
}
