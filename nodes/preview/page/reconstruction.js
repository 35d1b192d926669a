// Plays the subframes of one measurement slowly, and then those of the newest.

import { setAge } from "./age.js";
import { timeOfDay } from "./amounts.js";
import { setCaption, showPicture } from "./elements.js";
import { focusOnTap } from "./focus.js";
import { follow } from "./live.js";
import { sleep } from "./server.js";

const section = document.querySelector("#reconstruction");
const [speed, button, slider] = ["select", "button", "input"].map((tag) => section.querySelector(tag));
let result = null;
let isPaused = false;

export function watchReconstruction() {
  focusOnTap(section, "subframes");
  section.onkeydown = (event) => {
    if (event.key !== " " || [button, speed].includes(event.target)) return;
    event.preventDefault();
    pause(!isPaused);
  };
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
  const { sequence, pictures, subframes, subframe_seconds: seconds, method, event, capturedAt } = result;
  slider.value = index;
  showPicture(section, pictures[index]);
  setAge(section, capturedAt, event ? `event ${event}` : "");
  setCaption(
    section,
    [`Measurement ${sequence}`, `subframe ${index + 1} of ${subframes}`, timeOfDay(result.host_ns)],
    [seconds && `${Math.round(1 / seconds)} fps, slowed ${+(1 / seconds / speed.value).toPrecision(2)}×`, method],
    [result.wrong_mask && "The mask did not fit, so these frames are wrong."],
  );
}
