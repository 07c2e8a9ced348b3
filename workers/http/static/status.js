// The pill that says whether decisions are current, and the line under it that says why not.

import { readRights } from "./access.js";
import { get, poll, within } from "./api.js";
import { byId, render } from "./dom.js";
import { OVERDUE_MS, SLOW_MS, firstProblem, markFresh, markStale } from "./freshness.js";
import { count, plural, prose, sum } from "./parts.js";
import { age, renewAges, setClock, span } from "./time.js";

export const SLOW_SECONDS = 5;
const LONGEST_WAIT_MS = 8000;
const OFFLINE = ["offline", "The server does not answer."];
const NO_REDIS = ["Redis down", "The server answers, but Redis does not."];

/** The last answer of /v1/status, and `outage`: a label and a sentence while there is no new one. */
export const service = { status: null, outage: null };

export const lagSeconds = () => Math.max(...service.status.shards.map((one) => one.lag_seconds));

/** Poll the status. `onChange` is called with each answer, and when answers stop. */
export function watchService(signal, onChange, onRefused) {
  const setOutage = (outage) => {
    service.outage = outage;
    onChange();
    showStatus();
  };
  const findCause = async () => {
    // This ends the other requests, which could take all the connections that a browser allows.
    if (!service.outage) setOutage(["no answer", "The server is slow to answer."]);
    const alive = await fetch("healthz", { signal: within(OVERDUE_MS) }).catch(() => null);
    if (service.outage && !signal.aborted) setOutage(alive?.ok ? NO_REDIS : OFFLINE);
  };
  const update = async () => {
    const overdue = setTimeout(findCause, OVERDUE_MS);
    try {
      const limited = within(LONGEST_WAIT_MS, signal);
      if (!service.status) await readRights(limited);
      service.status = await get("status", {}, limited);
    } finally {
      clearTimeout(overdue);
    }
    setClock(service.status.time);
    markFresh("overview");
    setOutage(null);
  };
  Object.assign(service, { status: null, outage: null });
  poll(SLOW_MS, signal, update, ({ reason, message }) => {
    if (["unauthorized", "forbidden"].includes(reason)) onRefused(reason);
    else if (reason === "offline") findCause();
    else setOutage([message.startsWith("Redis") ? "Redis down" : "unavailable", `${message}.`]);
  });
}

export function showStatus() {
  const { status, outage } = service;
  const since = status ? ` All that is shown is from ${age(status.time)}.` : "";
  const [label, why, tone = "conflict"] = outage
    ? [outage[0], outage[1] + since]
    : statusOf(status?.shards);
  const message = why ?? firstProblem()?.message;
  byId("status").className = `pill ${tone}`;
  render(byId("status"), label);
  byId("notice").hidden = !message;
  render(byId("notice"), message && prose(message));
  markStale(Boolean(outage));
  renewAges();
}

function statusOf(shards) {
  if (!shards) return ["connecting", null, "unknown"];
  const unserved = shards.filter((shard) => shard.worker === null).length;
  const waiting = `${plural(sum(shards.map((shard) => shard.backlog)), "report")} waiting`;
  if (unserved) {
    const which = unserved < shards.length ? ` for ${count(unserved)} of the shards` : "";
    const why = `Decisions are not current: no worker runs${which} (${waiting}).`;
    return ["no worker", `${why} Start one with \`dsfusion worker\`.`];
  }
  if (shards.some((shard) => shard.full)) {
    const why = "Decisions are not current: Redis is full, and refuses new reports.";
    return ["Redis full", `${why} Raise its \`maxmemory\`, or lower a \`ttl\`.`];
  }
  if (lagSeconds() > SLOW_SECONDS) {
    const lag = span(lagSeconds());
    return [`${lag} behind`, `Decisions are ${lag} behind (${waiting}).`, "contested"];
  }
  return ["live", null, "ok"];
}
