// Requests to `foreword demo`.

import { report } from "./demo-view.js";

const PATIENCE_MS = 60_000;
let queue = Promise.resolve();

/** Return the server's reply. If there is none, say why on the page and return null. */
export async function ask(path, body) {
  try {
    const response = await fetch(path + location.search, { method: "POST", body, signal: AbortSignal.timeout(PATIENCE_MS) });
    const reply = response.ok ? await response.json() : null;
    report("server", reply ? "" : `The demo refused: ${await response.text()}.`);
    return reply;
  } catch {
    report("server", "The demo does not answer. Has it stopped?");
    return null;
  }
}

/** Run `work` after all that was given before it, so that replies cannot overtake each other. */
export function inTurn(work) {
  const result = queue.then(work);
  queue = result.catch(reportError);
  return result;
}
