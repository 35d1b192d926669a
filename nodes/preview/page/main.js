import { watchClips } from "./clips.js";
import { watchFocus } from "./focus.js";
import { watchMeasurements } from "./measurement.js";
import { startPlayer } from "./player.js";
import { watchReconstruction } from "./reconstruction.js";
import { watchStatus } from "./status.js";

watchStatus();
watchMeasurements();
watchReconstruction();
watchFocus();
startPlayer();
watchClips();
