// Requests to the API. The page polls, which costs the same however fast entities change.

const TOKEN = "dsfusion.token";
const LONGEST_PAUSE_MS = 10_000;
const LONGEST_WAIT_MS = 120_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN),
  set: (value, remember) => (remember ? localStorage : sessionStorage).setItem(TOKEN, value),
  clear: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(TOKEN)),
};

export class Problem extends Error {
  constructor(reason, detail) {
    super(detail);
    this.reason = reason;
  }
}

/** Parameters as text, without the empty ones. */
export function query(parameters) {
  return String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
}

export const within = (ms, ...signals) => AbortSignal.any([...signals, AbortSignal.timeout(ms)]);

export const get = (path, parameters, signal) =>
  request(path, parameters, { signal: within(LONGEST_WAIT_MS, signal) });

export const post = (path, parameters, body) =>
  request(path, parameters, {
    method: "POST",
    body: JSON.stringify(body),
    signal: within(LONGEST_WAIT_MS),
  });

async function request(path, parameters, options) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  let response, body;
  try {
    response = await fetch(`v1/${path}?${query(parameters)}`, { headers, ...options });
    body = await response.json();
  } catch {
    throw new Problem("offline", "The server does not answer.");
  }
  if (!response.ok) throw new Problem(body.reason, body.detail ?? response.statusText);
  return body;
}

/** Run `update` until aborted: never while the page is hidden, and less often if it is slow. */
export async function poll(pauseMs, signal, update, onProblem) {
  let lastMs = 0;
  while (!signal.aborted) {
    if (document.hidden) {
      await new Promise((resume) => addEventListener("visibilitychange", resume, { once: true }));
      continue;
    }
    const started = performance.now();
    try {
      await update();
    } catch (error) {
      if (!(error instanceof Problem)) reportError(error);
      else if (!signal.aborted) onProblem(error);
    }
    // One slow answer, such as a first list, does not slow the next request.
    const tookMs = performance.now() - started;
    const pause = Math.max(pauseMs, Math.min(2 * Math.min(tookMs, lastMs), LONGEST_PAUSE_MS));
    lastMs = tookMs;
    await new Promise((resume) => setTimeout(resume, pause));
  }
}
