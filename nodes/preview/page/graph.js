// The nodes as cards, from left to right, with a line for each link.

import { duration, figure } from "./amounts.js";
import { element, shape, terms } from "./elements.js";

const board = document.querySelector("#graph .nodes");
const lines = board.querySelector("svg");
let droppedBefore = new Map();

export const isObserved = (link) => link.policy === "on_request";

export function drawGraph({ nodes, links }) {
  const cards = new Map();
  for (const [name, { row, column }] of placesOf(Object.keys(nodes), links)) {
    cards.set(name, cardOf(name, nodes[name], links));
    cards.get(name).style.gridArea = `${row} / ${column}`;
  }
  board.replaceChildren(lines, ...cards.values());
  lines.replaceChildren(...links.map((link) => lineOf(link, cards.get(link.producer), cards.get(link.consumer))));
  droppedBefore = new Map(Object.entries(nodes).map(([name, node]) => [name, node.dropped]));
}

/** Each node stands right of its producers. The longest chain runs straight, and observers come last. */
function placesOf(names, links) {
  const longest = (from, to) => {
    const known = new Map();
    return function length(name) {
      if (!known.has(name)) {
        const next = links.filter((link) => link[from] === name && (from === "consumer" || !isObserved(link)));
        known.set(name, 1 + Math.max(0, ...next.map((link) => length(link[to]))));
      }
      return known.get(name);
    };
  };
  const [before, after] = [longest("consumer", "producer"), longest("producer", "consumer")];
  const observes = (name) => links.some((link) => link.consumer === name && isObserved(link));
  const rows = [];
  return names
    .toSorted((a, b) => observes(a) - observes(b) || after(b) - after(a))
    .map((name) => {
      const column = before(name);
      rows[column] = (rows[column] ?? 0) + 1;
      return [name, { column, row: rows[column] }];
    });
}

function cardOf(name, node, links) {
  const isDropping = node.dropped > (droppedBefore.get(name) ?? node.dropped);
  const rows = [["rate", `${figure(node.rate)}/s`]];
  if (node.latency) rows.push(["latency", duration(node.latency.median)], ["p99", duration(node.latency.p99)]);
  if (!links.some((link) => link.consumer === name && isObserved(link))) {
    const { queue } = node;
    if (queue) rows.push(["queue", `${queue.waiting} of ${queue.size}`, queue.waiting >= queue.size ? "warning" : ""]);
    rows.push(["dropped", String(node.dropped), isDropping ? "bad" : node.dropped ? "warning" : ""]);
  }
  if (node.restarts) rows.push(["restarts", String(node.restarts), "warning"]);
  if (node.state !== "running") rows.push(["state", node.state, node.state === "down" ? "bad" : "warning"]);
  const title = element("h3", "", name, element("span", "quiet", node.type === name ? "" : node.type));
  const card = element("div", node.problem ? "node ailing" : "node", title, element("dl", "", ...terms(rows)));
  card.dataset.name = name;
  return card;
}

function lineOf(link, from, to) {
  const [x1, y1] = [from.offsetLeft + from.offsetWidth, from.offsetTop + 16];
  const [x2, y2] = [to.offsetLeft, to.offsetTop + 16];
  // One that passes other columns runs in the gap above its consumer's row, so that it hides behind no card.
  const lane = x2 - x1 > from.offsetWidth ? `${x1 + 36} ${to.offsetTop - 5} H ${x2 - 36}` : null;
  const d = lane
    ? `M ${x1} ${y1} C ${x1 + 18} ${y1} ${x1 + 18} ${to.offsetTop - 5} ${lane} S ${x2 - 18} ${y2} ${x2} ${y2}`
    : `M ${x1} ${y1} C ${x1 + 18} ${y1} ${x2 - 18} ${y2} ${x2} ${y2}`;
  return shape("path", { d, class: isObserved(link) ? "observed" : "" });
}
