// Follows one of the preview's inputs.

import { showNotice } from "./elements.js";
import { get, repeat } from "./server.js";

/** `show` gets each new result. The next is not fetched before it has returned. */
export function follow(stream, section, example, show) {
  let seen;
  repeat(
    0,
    async () => {
      const result = await get(`live/${stream}`, { seen });
      if (!result) return;
      seen = result.sequence;
      await show(result);
    },
    (error) => {
      seen = undefined;
      if (error.status === 404) showNotice(section, `Add "${stream}: ${example}" to the preview's input.`);
    },
  );
}
