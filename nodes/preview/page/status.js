// The graph's state, its problems and its disks.

import { bytes, duration } from "./amounts.js";
import { element, setBadge, terms } from "./elements.js";
import { drawGraph, isObserved } from "./graph.js";
import { get, repeat } from "./server.js";

const LITTLE_DISK_SECONDS = 3600;
const badge = document.querySelector("#state");
let shownStreams;

export function watchStatus() {
  repeat(1, async () => show(await get("status")), showOffline);
}

function show(status) {
  // No picture or verdict may be left over from another run, or from an input that has gone.
  const streams = JSON.stringify([status.run, status.links.filter(isObserved)]);
  if (streams !== (shownStreams ??= streams)) location.reload();
  const nodes = Object.entries(status.nodes);
  const problems = nodes.filter(([, node]) => node.problem);
  const name = status.config.split("/").at(-1);
  document.title = `${name} · subframes`;
  document.body.classList.remove("offline");
  document.querySelector("#config").textContent = name;
  document.querySelector("#uptime").textContent = `up for ${duration(status.seconds)}`;
  if (problems.length) setBadge(badge, "unhealthy", "bad");
  else setBadge(badge, status.state, status.state === "running" ? "good" : "warning");
  document
    .querySelector("#problems")
    .replaceChildren(...problems.map(([name, node]) => element("li", "", `${name}: ${node.problem}`)));
  showDisks(nodes.filter(([, node]) => node.folders.length));
  drawGraph(status);
}

function showOffline(error) {
  document.body.classList.add("offline");
  setBadge(badge, error.status === 401 ? "the token has changed; reload" : "no answer; trying again", "bad");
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
