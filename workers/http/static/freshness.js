// Keeps panels up to date. One that is not is dimmed, and says how old it is.

import { poll } from "./api.js";
import { byId, render } from "./dom.js";
import { empty } from "./parts.js";
import { now, span } from "./time.js";

/** The pauses between polls. */
export const QUICK_MS = 400;
export const SLOW_MS = 1000;
/** A request that takes longer makes its panels out of date. */
export const OVERDUE_MS = 2500;

/** By element's id: what it is about, and when it was last right. */
const panels = new Map();
/** Each running poll: the ids that it fills, since when it waits, and its last problem. */
const polls = new Set();

/** Say what a panel is about. If that has changed, nothing of the old subject is left in it. */
export function setSubject(id, subject, placeholder = empty("Loading")) {
  if (panels.get(id)?.subject === JSON.stringify(subject)) return;
  panels.set(id, { subject: JSON.stringify(subject) });
  render(byId(id), placeholder);
}

export function markFresh(id) {
  panels.set(id, { ...panels.get(id), time: now() });
}

/** Poll until aborted. `ids` are the panels that are out of date while `update` fails or hangs. */
export function keepUpdated(ids, pauseMs, signal, update) {
  if (signal.aborted) return;
  const state = { ids };
  polls.add(state);
  signal.addEventListener("abort", () => polls.delete(state));
  const attempt = async () => {
    state.askedAt = performance.now();
    await update();
    state.askedAt = state.problem = undefined;
    ids.forEach(markFresh);
  };
  poll(pauseMs, signal, attempt, (problem) => (state.problem = problem));
}

export const firstProblem = () => [...polls].find((state) => state.problem)?.problem;

export function markStale(isAllStale) {
  const failing = [...polls]
    .filter((state) => state.problem || performance.now() - state.askedAt > OVERDUE_MS)
    .flatMap((state) => state.ids);
  for (const [id, { time }] of panels) {
    if (time && (isAllStale || failing.includes(id)))
      byId(id).dataset.stale = `as of ${span(now() - time)} ago`;
    else delete byId(id).dataset.stale;
  }
}
