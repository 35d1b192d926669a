// The live measurement, its histogram, and whether the mask fits it.

import { figure } from "./amounts.js";
import { setBadge, setCaption, shape, showPicture } from "./elements.js";
import { follow } from "./live.js";

const MASK_VERDICTS = { fits: ["fits", "good"], wrong: ["does not fit", "bad"], unknown: ["cannot tell", "quiet"] };
const section = document.querySelector("#measurement");

export function watchMeasurements() {
  follow("measurements", section, "capture", ({ sequence, picture, size, exposure, mask }) => {
    showPicture(section, picture);
    setCaption(section, [`Measurement ${sequence}`, size.join("×")]);
    showExposure(document.querySelector("#exposure"), exposure);
    showMask(document.querySelector("#mask"), mask);
  });
}

function showExposure(panel, { histogram, top, highlights, saturated, is_burnt: isBurnt }) {
  const tallest = Math.max(...histogram);
  const bars = histogram.map((share, bin) => {
    // By its square root, so that a few highlights show beside the bulk.
    const height = 24 * Math.sqrt(share / tallest);
    const isClipped = saturated > 0 && bin === histogram.length - 1;
    return shape("rect", { x: bin, y: 24 - height, width: 0.85, height, class: isClipped ? "bad" : "" });
  });
  panel.querySelector("svg").replaceChildren(...bars);
  panel.querySelector(".top").textContent = figure(top);
  if (saturated === null) {
    setCaption(panel, ["Set the camera's white to see saturation."]);
  } else {
    setBadge(panel.querySelector(".badge"), `${(100 * saturated).toFixed(2)}% saturated`, isBurnt ? "bad" : "good");
    setCaption(panel, [`Highlights reach ${Math.round((100 * highlights) / top)}% of white.`]);
  }
}

function showMask(panel, { verdict, cause, match }) {
  setBadge(panel.querySelector(".badge"), ...MASK_VERDICTS[verdict]);
  const finding = cause ?? `its pattern shows in the measurement, with a correlation of ${match.toFixed(2)}`;
  setCaption(panel, [`${finding[0].toUpperCase()}${finding.slice(1)}.`]);
}
