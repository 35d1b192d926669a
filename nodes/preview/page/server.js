// Talks to the node. A hidden tab asks for nothing, and so costs the graph nothing.

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The answer's JSON, or null if there is nothing new. */
export async function get(path, query = {}) {
  // Without any user name and password of the page's own URL, which fetch refuses.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined));
  const response = await fetch(url, { signal: AbortSignal.timeout(30_000) });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.status === 204 ? null : response.json();
}

/** Runs `step` again and again while the page can be seen. It outlasts a graph that is restarted. */
export async function repeat(pauseSeconds, step, onFailure = () => {}) {
  for (;;) {
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    try {
      await step();
      await sleep(pauseSeconds);
    } catch (error) {
      onFailure(error);
      await sleep(2);
    }
  }
}
