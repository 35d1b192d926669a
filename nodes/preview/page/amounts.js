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
