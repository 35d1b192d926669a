// The list of recent clips.

import { bytes, duration, timeOfDay } from "./amounts.js";
import { element } from "./elements.js";
import { chosenClip, openClip, showIdle } from "./player.js";
import { get, repeat, urlOf } from "./server.js";

const FRAMES_IN_MEMORY = 120;
const list = document.querySelector("#clips ul");
const keyOf = (clip) => `${clip.node}/${clip.id}`;
let items = new Map();

export function watchClips() {
  repeat(3, async () => showList(await get("clips")));
}

function showList(clips) {
  // An item that stays is never taken out of the list, or it would lose the keyboard's focus.
  const before = items;
  items = new Map(clips.map((clip) => [keyOf(clip), describe(before.get(keyOf(clip)) ?? newItem(clip), clip)]));
  for (const [key, item] of before) if (!items.has(key)) item.remove();
  let previous = null;
  for (const item of items.values()) {
    if (!item.isConnected) list.insertBefore(item, previous ? previous.nextSibling : list.firstChild);
    previous = item;
  }
  markChosen();
  showIdle(clips.length ? "Choose a clip." : "No record.video node has written a clip yet.");
}

function newItem({ node, id }) {
  const thumbnail = Object.assign(element("img", ""), { alt: "", loading: "lazy" });
  const button = element("button", "", thumbnail, element("span", "text"));
  button.onclick = () => {
    openClip({ node, name: id, index: 0 });
    markChosen();
  };
  return element("li", "", button);
}

function describe(item, clip) {
  const { node, id, name, start_ns: start, seconds, event, cause, is_open: isOpen } = clip;
  const line = (...parts) => `${parts.filter(Boolean).join(" · ")}\n`;
  item.querySelector(".text").replaceChildren(
    line(start ? timeOfDay(start) : "time unknown", seconds && duration(seconds)),
    event ? line(`${cause ?? "an"} event`) : "",
    element("span", "quiet", line(`${node}/${name}`, isOpen ? "recording" : bytes(clip.bytes))),
  );
  // The first frames of an open clip are not on the disk yet. Its picture is fetched again once it is whole.
  const [image, source] = [item.querySelector("img"), urlOf("thumbnail", { node, name: id, open: +isOpen }).href];
  if ((!isOpen || clip.frames > FRAMES_IN_MEMORY) && image.src !== source) image.src = source;
  return item;
}

function markChosen() {
  const { node, name: id } = chosenClip() ?? {};
  for (const [key, item] of items) item.firstChild.setAttribute("aria-current", key === keyOf({ node, id }));
}
