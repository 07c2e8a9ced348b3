// Times, all by the server's clock. An age goes on rising while no answer comes.

import { h } from "./dom.js";

const UNITS = [
  ["d", 86400, 2],
  ["h", 3600, 2],
  ["min", 60, 1.5],
];

let skewSeconds = 0;

export const now = () => Date.now() / 1000 + skewSeconds;

export function setClock(time) {
  skewSeconds = time - Date.now() / 1000;
}

export function span(seconds) {
  const [unit, size] = UNITS.find(([, size, least]) => seconds >= size * least) ?? ["s", 1];
  return `${Math.round(Math.max(0, seconds) / size).toLocaleString("en-US")} ${unit}`;
}

export const age = (time) => (now() - time < 1 ? "now" : `${span(now() - time)} ago`);
export const ago = (time) => h("time", { "data-time": time, title: moment(time) }, age(time));

export function renewAges() {
  for (const element of document.querySelectorAll("time[data-time]")) {
    const text = age(Number(element.dataset.time));
    if (element.firstChild.data !== text) element.firstChild.data = text;
  }
}

/** The time of day, after its date unless that is today's. */
export function moment(time) {
  const [day, clock] = localText(time).split("T");
  return localText(now()).startsWith(day) ? clock : `${day} ${clock}`;
}

/** As a `datetime-local` input has it. */
export function localText(time) {
  const offsetMs = 60_000 * new Date(1000 * time).getTimezoneOffset();
  return new Date(1000 * time - offsetMs).toISOString().replace(/\..*/, "");
}
