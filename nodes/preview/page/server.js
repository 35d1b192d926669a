// Talks to the node. A hidden tab asks for nothing, and so costs the graph nothing.

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
export const now = () => performance.now() / 1000;

// It stays in the page's URL, so that a bookmark or a copied link works again.
const token = new URLSearchParams(location.search).get("token") ?? undefined;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The URL of an API path, without any user name and password of the page's own, which fetch refuses. */
export function urlOf(path, query = {}) {
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(Object.entries({ ...query, token }).filter(([, value]) => value !== undefined));
  return url;
}

async function request(url, method, seconds) {
  const response = await fetch(url, { method, signal: AbortSignal.timeout(1000 * seconds) });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  if (response.status === 204) return null;
  const [age, answered] = [response.headers.get("Picture-Age"), now()];
  const content = await response.json();
  return age === null ? content : { ...content, capturedAt: answered - age };
}

/** The answer's JSON, or null if there is nothing new. A picture also gets `capturedAt`, on the clock of `now`. */
export const get = (path, query, seconds = 30) => request(urlOf(path, query), "GET", seconds);
export const post = (path) => request(urlOf(path), "POST", 10);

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
      await sleep(1);
    }
  }
}
