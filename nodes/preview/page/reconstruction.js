// Plays the subframes of one measurement slowly, and then those of the newest.

import { setCaption, showPicture } from "./elements.js";
import { follow } from "./live.js";
import { sleep } from "./server.js";

const section = document.querySelector("#reconstruction");
const [speed, button, slider] = ["select", "button", "input"].map((tag) => section.querySelector(tag));
let result = null;
let isPaused = false;

export function watchReconstruction() {
  button.onclick = () => pause(!isPaused);
  slider.oninput = () => {
    pause(true);
    if (result) show(slider.valueAsNumber);
  };
  follow("subframes", section, "reconstruct", async (newest) => {
    await whilePaused();
    result = newest;
    slider.max = result.pictures.length - 1;
    for (let index = 0; index < result.pictures.length; index = slider.valueAsNumber + 1) {
      show(index);
      await sleep(1 / speed.value);
      await whilePaused();
    }
  });
}

function pause(wanted) {
  isPaused = wanted;
  button.textContent = isPaused ? "Play" : "Pause";
}

async function whilePaused() {
  while (isPaused) await sleep(0.1);
}

function show(index) {
  const { sequence, pictures, subframes, subframe_seconds: seconds, method } = result;
  slider.value = index;
  showPicture(section, pictures[index]);
  setCaption(
    section,
    [`Measurement ${sequence}`, `subframe ${index + 1} of ${subframes}`],
    [seconds && `${Math.round(1 / seconds)} fps, slowed ${+(1 / seconds / speed.value).toPrecision(2)}×`, method],
  );
}
