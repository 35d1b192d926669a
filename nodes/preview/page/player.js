// Steps through one clip. The page's URL always leads back to the frame that is shown.

import { decimalsFor, timeOfDay } from "./amounts.js";
import { setCaption, showNotice, showPicture } from "./elements.js";
import { get, sleep, urlOf } from "./server.js";

const PLAYBACK_RATE = 15;
// The node answers with the last frame, which in a clip that is still being recorded only it knows.
const PAST_THE_END = 1e12;
const STEPS = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };
const player = document.querySelector("#clips .player");
const [slider, playButton] = ["input", ".play"].map((part) => player.querySelector(part));
let wanted = null; // The frame to show: its node, name and index.
let lastIndex = PAST_THE_END;
let loading = null;
let playback = null;

export const chosenClip = () => wanted;
export const showIdle = (text) => wanted || showNotice(player, text);

export function startPlayer() {
  player.querySelector(".back").onclick = () => step(-1);
  player.querySelector(".forth").onclick = () => step(1);
  slider.oninput = () => goTo(slider.valueAsNumber);
  playButton.onclick = toggle;
  player.onkeydown = (event) => {
    if (!wanted || event.altKey || !(event.key === " " || event.key in STEPS)) return;
    event.preventDefault();
    if (event.key !== " ") step(STEPS[event.key]);
    else if (!event.repeat) toggle();
  };
  // Space would otherwise also press whichever button has the focus.
  player.onkeyup = (event) => event.key === " " && event.preventDefault();
  addEventListener("hashchange", followLink);
  followLink();
}

export function openClip(frame) {
  stop();
  lastIndex = PAST_THE_END;
  for (const row of player.querySelectorAll(".controls")) row.hidden = false;
  setCaption(player, [`Opening ${frame.name}.`]);
  player.focus({ preventScroll: true });
  load(frame).then(() => player.scrollIntoView({ block: "nearest" }));
}

function followLink() {
  const { node, clip: name, frame } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (node && name) openClip({ node, name, index: Math.max(0, parseInt(frame) - 1 || 0) });
}

// A wish that lies past the end may still be on its way, and a step back starts from the last frame.
const step = (frames) => goTo(Math.min(wanted.index, lastIndex) + frames);

function goTo(index) {
  stop();
  load({ ...wanted, index: Math.min(Math.max(index, 0), PAST_THE_END) });
}

const toggle = () => (playback ? stop() : play());

async function play() {
  const mine = (playback = {});
  playButton.textContent = "Pause";
  if (wanted.index >= lastIndex) await load({ ...wanted, index: 0 });
  while (playback === mine) {
    const index = wanted.index + 1;
    await Promise.all([load({ ...wanted, index }), sleep(1 / PLAYBACK_RATE)]);
    if (playback === mine && wanted.index < index) stop();
  }
}

function stop() {
  playback = null;
  playButton.textContent = "Play";
}

/** One request at a time, and always for the latest wish, so that dragging the slider piles nothing up. */
function load(frame) {
  wanted = frame;
  loading ??= (async () => {
    for (let asked; asked !== wanted; ) await fetchAndShow((asked = wanted));
    loading = null;
  })();
  return loading;
}

async function fetchAndShow(asked) {
  try {
    const { index, frames, picture, origin } = await get("frame", asked);
    asked.index = index;
    slider.max = lastIndex = frames - 1;
    if (asked === wanted) slider.value = index;
    showPicture(player, picture);
    setCaption(player, [`Frame ${index + 1} of ${frames}`, ...placeOf(origin)], timesOf(origin));
    const warning = origin?.wrong_mask && `The mask did not fit, so this frame is wrong: ${origin.wrong_mask}`;
    Object.assign(player.querySelector(".wrong-mask"), { textContent: warning, hidden: !warning });
    pointLinksAt(asked);
  } catch (error) {
    stop();
    showNotice(player, error.status ? error.message : "The preview does not answer.");
    setCaption(player);
  }
}

function pointLinksAt({ node, name, index }) {
  const link = new URL(location.origin + location.pathname + location.search);
  link.hash = new URLSearchParams({ node, clip: name, frame: index + 1 });
  player.querySelector(".link").href = link;
  player.querySelector(".save-frame").href = urlOf("download/frame", { node, name, index });
  player.querySelector(".save-clip").href = urlOf("download/clip", { node, name });
  player.querySelector(".save-times").href = urlOf("download/clip", { node, name, sidecar: 1 });
  // Browsers limit how often a page may change its URL.
  if (!playback) history.replaceState(null, "", link.hash);
}

function placeOf(origin) {
  if (!origin) return [];
  const { sequence, subframe, method, dropped_before: dropped, mark } = origin;
  const remarks = [mark && "triggered here", dropped > 0 && `after ${dropped} dropped`];
  return [`measurement ${sequence}, subframe ${subframe + 1}`, method, ...remarks];
}

function timesOf(origin) {
  if (!origin) return [];
  const { host_ns: ns, sensor_seconds: seconds, subframe_seconds: step } = origin;
  const decimals = decimalsFor(step);
  return [ns && timeOfDay(ns, decimals), seconds !== null && `${seconds.toFixed(decimals)} s on the sensor's clock`];
}
