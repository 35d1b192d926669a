// The header's verdict. Every panel reports here what is wrong, and it is green only while none does.

import { element, setBadge } from "./elements.js";

const [badge, list] = ["#state", "#problems"].map((id) => document.querySelector(id));
const reports = new Map();
let state = "connecting";

/** Replaces what `source` reported before. Each problem is a text and a tone, `bad` or `warning`. */
export function report(source, problems) {
  reports.set(source, problems.filter(Boolean));
  draw();
}

export function setState(newState) {
  state = newState;
  draw();
}

function draw() {
  // While the graph does not answer, all else that is known is out of date.
  const problems = reports.get("connection")?.length ? reports.get("connection") : [...reports.values()].flat();
  if (reports.get("connection")?.length) setBadge(badge, "no answer", "bad");
  else if (problems.some(([, tone]) => tone === "bad")) setBadge(badge, "unhealthy", "bad");
  else if (problems.length && state === "running") setBadge(badge, "running, with warnings", "warning");
  else setBadge(badge, state, state === "running" ? "good" : "warning");
  // A screen reader reads the list out whenever it is replaced.
  if (list.textContent !== problems.map(([text]) => text).join("")) {
    list.replaceChildren(...problems.map(([text, tone]) => element("li", tone, text)));
  }
}
