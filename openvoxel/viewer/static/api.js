// Requests to the server, and the message that tells the user how they went.

import { byId } from "./dom.js";

const PATIENCE = 300; // milliseconds before work is announced
const message = byId("message");
message.querySelector("button").onclick = () => say("");

/** A fault that the user can put right, in words that are ready to show. */
export class Problem extends Error {}

/** GETs a path or, with a body, POSTs to it. */
export async function send(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(path, options).catch(() => {
    throw new Problem("The viewer does not answer. Start it again, and open the address that it prints.");
  });
  if (response.status === 401)
    throw new Problem("The viewer was started anew. Open the address that it printed.");
  if (response.ok) return response;
  const { cause, remedy } = await response.json();
  throw new Problem(`${cause} ${remedy}`);
}

export const ask = async (path, body) => (await send(path, body)).json();

export const address = (path, parameters) => `${path}?${new URLSearchParams(parameters)}`;

export function say(text, isError = false) {
  message.hidden = !text;
  message.classList.toggle("error", isError);
  message.firstElementChild.textContent = text.charAt(0).toUpperCase() + text.slice(1);
}

export function report(error) {
  say(error.message, true);
  if (!(error instanceof Problem)) console.error(error);
}

/** Carries out what the user asked for. It shows `doing` if that takes long, and then what `work` returns. */
export async function act(doing, work) {
  say("");
  const slow = setTimeout(() => say(doing), PATIENCE);
  try {
    say((await work()) ?? "");
  } catch (error) {
    report(error);
  } finally {
    clearTimeout(slow);
  }
}

/** Wraps `work`, so that calls during a run lead to one more run. It is handed a test of whether it is stale. */
export function newestOnly(work) {
  let running = null;
  let isStale = false;
  async function run() {
    do {
      await null; // so that the changes of one event lead to one run
      isStale = false;
      await work(() => isStale).catch(report);
    } while (isStale);
    running = null;
  }
  return () => {
    isStale = true;
    return (running ??= run());
  };
}
