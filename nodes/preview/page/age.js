// Writes on each live picture how old it is, and dims one that is no longer live.

import { duration } from "./amounts.js";
import { now } from "./server.js";

const LIVE_SECONDS = 3;
const pictures = new Map();

export function setAge(section, capturedAt, label = "") {
  pictures.set(section, { capturedAt, label });
  draw();
}

function draw() {
  for (const [section, { capturedAt, label }] of pictures) {
    const age = Math.max(0, now() - capturedAt);
    const text = `${label}${label && " · "}${age < 10 ? `${age.toFixed(1)} s` : duration(age)} old`;
    Object.assign(section.querySelector(".age"), { textContent: text, hidden: false });
    section.querySelector(".screen").classList.toggle("stale", age > LIVE_SECONDS);
  }
}

setInterval(draw, 250);
