// The graph's state, its problems and its disks, and the trigger's button.

import { bytes, duration } from "./amounts.js";
import { terms } from "./elements.js";
import { drawGraph, isObserved } from "./graph.js";
import { report, setState } from "./header.js";
import { get, now, post, repeat, sleep } from "./server.js";

const LITTLE_DISK_SECONDS = 3600;
const STUCK_SECONDS = 2;
const RECENT_DROP_SECONDS = 10;
const triggerButton = document.querySelector("#trigger");
const drops = new Map(); // For each node, its count and when that last grew.
let shownStreams;

export function watchStatus() {
  triggerButton.onclick = fireTrigger;
  repeat(0.5, async () => show(await get("status", {}, 2.4)), showOffline);
}

function show(status) {
  // No picture or verdict may be left over from another run, or from an input that has gone.
  const observed = status.links.filter(isObserved).map(({ waiting, ...link }) => link);
  const streams = JSON.stringify([status.run, observed]);
  if (streams !== (shownStreams ??= streams)) location.reload();
  const nodes = Object.entries(status.nodes);
  const name = status.config.split("/").at(-1);
  document.title = `${name} · subframes`;
  document.body.classList.remove("offline");
  document.querySelector("#config").textContent = name;
  document.querySelector("#uptime").textContent = `up for ${duration(status.seconds)}`;
  triggerButton.hidden = !nodes.some(([, node]) => node.takes_trigger);
  setState(status.state);
  report("connection", []);
  report("graph", [
    ...status.problems.map((text) => [text, "bad"]),
    ...nodes.flatMap(([name, node]) => problemsOf(name, node)),
  ]);
  showDisks(nodes.filter(([, node]) => node.folders.length));
  drawGraph(status);
}

/** The supervisor gives a node that is computing more time. Here a suspicion is shown at once. */
function problemsOf(name, node) {
  const last = drops.get(name) ?? { count: node.dropped, at: -Infinity };
  const droppedAt = node.dropped > last.count ? now() : last.at;
  drops.set(name, { count: node.dropped, at: droppedAt });
  const isStuck = node.queue && node.busy_for > Math.max(STUCK_SECONDS, 3 * (node.work_seconds ?? 0));
  const problem = node.problem ?? (isStuck && `has been busy with one measurement for ${duration(node.busy_for)}`);
  return [
    problem && [`${name}: ${problem}`, "bad"],
    now() - droppedAt < RECENT_DROP_SECONDS && [`${name}: is dropping measurements`, "warning"],
  ];
}

function showOffline(error) {
  document.body.classList.add("offline");
  const texts = { 401: "The token has changed. Open the URL that the log or `subframes status` gives." };
  report("connection", [[texts[error.status] ?? "The graph does not answer, so nothing here is live.", "bad"]]);
}

async function fireTrigger() {
  try {
    await post("trigger");
    report("trigger", []);
    triggerButton.textContent = "Triggered";
    await sleep(1);
    triggerButton.textContent = "Trigger";
  } catch (error) {
    report("trigger", [[`The trigger did not fire: ${error.message}`, "bad"]]);
  }
}

function showDisks(recorders) {
  const rows = recorders.map(([name, { figures }]) => {
    const { disk_free_bytes: free, disk_seconds_left: left } = figures;
    if (free === undefined) return [name, "not writing yet", "quiet"];
    const outlook = left === undefined ? "not filling" : `${duration(left)} left`;
    return [name, `${outlook}, ${bytes(free)} free`, left < LITTLE_DISK_SECONDS ? "warning" : ""];
  });
  document.querySelector("#disks dl").replaceChildren(...terms(rows.length ? rows : [["Nothing records.", ""]]));
}
