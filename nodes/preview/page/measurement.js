// The live measurement, its histogram, and whether the mask fits it.

import { setAge } from "./age.js";
import { figure } from "./amounts.js";
import { setBadge, setCaption, shape, showPicture } from "./elements.js";
import { focusOnTap } from "./focus.js";
import { report } from "./header.js";
import { follow } from "./live.js";

const MASK_VERDICTS = { fits: ["fits", "good"], wrong: ["does not fit", "bad"], unknown: ["cannot tell", "quiet"] };
const section = document.querySelector("#measurement");

export function watchMeasurements() {
  focusOnTap(section, "measurements");
  follow("measurements", section, "capture", (result) => {
    const { sequence, picture, size, exposure, mask, is_black: isBlack, capturedAt } = result;
    showPicture(section, picture);
    setAge(section, capturedAt);
    report("measurement", [
      mask.verdict === "wrong" && [`The mask does not fit: ${mask.cause}`, "bad"],
      isBlack && ["The picture is black. Check the lens cap, the light and the modulator.", "warning"],
      exposure.is_overexposed && ["The picture is overexposed.", "warning"],
    ]);
    setCaption(section, [`Measurement ${sequence}`, size.join("×"), "tap to focus"]);
    showExposure(document.querySelector("#exposure"), exposure);
    showMask(document.querySelector("#mask"), mask);
  });
}

function showExposure(panel, { histogram, top, highlights, saturated, is_overexposed: isOverexposed }) {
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
    setBadge(panel.querySelector(".badge"), `${(100 * saturated).toFixed(2)}% saturated`, isOverexposed ? "bad" : "good");
    setCaption(panel, [`Highlights reach ${Math.round((100 * highlights) / top)}% of white.`]);
  }
}

function showMask(panel, { verdict, cause, match }) {
  setBadge(panel.querySelector(".badge"), ...MASK_VERDICTS[verdict]);
  const finding = cause ?? `its pattern shows in the measurement, with a correlation of ${match.toFixed(2)}`;
  setCaption(panel, [`${finding[0].toUpperCase()}${finding.slice(1)}.`]);
}
