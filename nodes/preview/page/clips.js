// The list of recent clips, and a player that steps through one.

import { bytes } from "./amounts.js";
import { element, setCaption, showNotice, showPicture } from "./elements.js";
import { get, repeat, sleep } from "./server.js";

const PLAYBACK_RATE = 15;
const STEPS = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };
const [list, player] = ["ul", ".player"].map((part) => document.querySelector(`#clips ${part}`));
const [slider, playButton] = ["input", ".play"].map((part) => player.querySelector(part));
let buttons = new Map();
let wanted = null; // The frame to show: its node, name and index.
let loading = null;
let playback = null;

export function watchClips() {
  player.querySelector(".back").onclick = () => step(-1);
  player.querySelector(".forth").onclick = () => step(1);
  slider.oninput = () => step(slider.valueAsNumber - wanted.index);
  playButton.onclick = () => (playback ? stop() : play());
  player.onkeydown = (event) => {
    if (wanted && event.key in STEPS && !event.altKey) {
      event.preventDefault();
      step(STEPS[event.key]);
    }
  };
  repeat(3, async () => showList(await get("clips")));
}

function showList(clips) {
  // Buttons are kept, so that a click or the keyboard's focus survives an update.
  const before = buttons;
  buttons = new Map();
  for (const clip of clips) {
    const key = `${clip.node}/${clip.name}`;
    const button = before.get(key) ?? element("li", "", element("button", "")).firstChild;
    const when = clip.is_open ? "recording" : new Date(1000 * clip.time).toLocaleString();
    button.replaceChildren(`${key}\n`, element("span", "quiet", `${when} · ${bytes(clip.bytes)}`));
    button.onclick = () => choose(clip, button);
    buttons.set(key, button);
  }
  if (String([...before.keys()]) !== String([...buttons.keys()])) {
    list.replaceChildren(...[...buttons.values()].map((button) => button.parentNode));
  }
  if (!wanted) showNotice(player, clips.length ? "Choose a clip." : "No record.video node has written a clip yet.");
}

function choose({ node, name }, chosen) {
  stop();
  for (const button of buttons.values()) button.setAttribute("aria-current", button === chosen);
  player.querySelector(".controls").hidden = false;
  setCaption(player, [`Opening ${name}.`]);
  player.focus({ preventScroll: true });
  load({ node, name, index: 0 }).then(() => player.scrollIntoView({ block: "nearest" }));
}

function step(frames) {
  stop();
  // One past the end, where a clip that is still being recorded may have grown.
  load({ ...wanted, index: Math.min(Math.max(wanted.index + frames, 0), Number(slider.max) + 1) });
}

async function play() {
  const mine = (playback = {});
  playButton.textContent = "Pause";
  if (wanted.index >= slider.max) await load({ ...wanted, index: 0 });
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
    slider.max = frames - 1;
    if (asked === wanted) slider.value = index;
    showPicture(player, picture);
    setCaption(player, [`Frame ${index + 1} of ${frames}`, ...(origin ? describe(origin) : [])]);
  } catch (error) {
    stop();
    showNotice(player, error.status ? error.message : "The preview does not answer.");
    setCaption(player);
  }
}

function describe({ sequence, subframe, sensor_seconds: seconds, method, dropped_before: dropped }) {
  return [
    `measurement ${sequence}, subframe ${subframe + 1}`,
    seconds !== null && `${seconds.toFixed(4)} s`,
    method,
    dropped > 0 && `after ${dropped} dropped`,
  ];
}
