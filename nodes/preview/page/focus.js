// A crop at one sensor pixel to one screen pixel, with figures to focus by.

import { setAge } from "./age.js";
import { setCaption, showPicture, terms } from "./elements.js";
import { get, repeat, sleep } from "./server.js";

const STEPS_ACROSS = 10_000;
const section = document.querySelector("#focus");
let target = null; // The stream and the point, with the last sequence number and the best figures seen there.

export function watchFocus() {
  section.querySelector("button").onclick = () => aim(null);
  repeat(0.1, async () => {
    const asked = target;
    if (!asked) return sleep(0.1);
    const crop = await get(`crop/${asked.stream}`, { ...asked.point, seen: asked.seen });
    if (crop && asked === target) show(crop);
  });
}

/** Makes a tap on the section's picture, or Enter on it, open the crop. */
export function focusOnTap(from, stream) {
  const image = from.querySelector("img");
  const open = (x, y) => aim({ stream, point: { x: steps(x), y: steps(y) }, best: {} });
  image.onkeydown = (event) => event.key === "Enter" && open(0.5, 0.5);
  image.onclick = ({ offsetX, offsetY }) => {
    // The picture is fitted into its element, and so may have bars beside it.
    const scale = Math.min(image.clientWidth / image.naturalWidth, image.clientHeight / image.naturalHeight);
    open(
      0.5 + (offsetX - image.clientWidth / 2) / (scale * image.naturalWidth),
      0.5 + (offsetY - image.clientHeight / 2) / (scale * image.naturalHeight),
    );
  };
}

const steps = (share) => Math.round(STEPS_ACROSS * Math.min(1, Math.max(0, share)));

function aim(newTarget) {
  target = newTarget;
  section.hidden = !target;
  if (target) section.scrollIntoView({ block: "nearest" });
}

function show({ sequence, picture, corner: [row, column], scene, mask, capturedAt }) {
  target.seen = sequence;
  showPicture(section, picture);
  setAge(section, capturedAt);
  const rows = [figureRow("scene", scene, 2)];
  if (target.stream === "measurements") rows.push(figureRow("mask", mask, 0));
  section.querySelector("dl").replaceChildren(...terms(rows));
  setCaption(
    section,
    [`From row ${row} and column ${column} of the ${target.stream}.`],
    ["Turn each lens until its figure peaks."],
  );
}

function figureRow(name, value, digits) {
  if (value === null) return [`${name} sharpness`, "cannot tell", "quiet"];
  const best = (target.best[name] = Math.max(value, target.best[name] ?? 0));
  return [`${name} sharpness`, `${(100 * value).toFixed(digits)}%, best ${(100 * best).toFixed(digits)}`];
}
