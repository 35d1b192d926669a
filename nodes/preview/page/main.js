import { watchClips } from "./clips.js";
import { watchMeasurements } from "./measurement.js";
import { watchReconstruction } from "./reconstruction.js";
import { watchStatus } from "./status.js";

watchStatus();
watchMeasurements();
watchReconstruction();
watchClips();
