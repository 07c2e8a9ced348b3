// The strip at the top: throughput, lag, entities and workers.

import { byId, h, render } from "./dom.js";
import { chart, count, line, plural, sum } from "./parts.js";
import { SLOW_SECONDS, lagSeconds } from "./status.js";
import { span } from "./time.js";

const WINDOW_SECONDS = 60;
const RATE_SECONDS = 3;
const ENOUGH_REPORTS = 10;

let samples = [];

export function showOverview(status, frame) {
  const total = (field) => sum(status.shards.map(field));
  const consumed = total((shard) => shard.consumed);
  const { rate, lag } = record(status.time, consumed);
  const served = total((shard) => shard.worker !== null);
  const workers = new Set(status.shards.map((shard) => shard.worker).filter(Boolean)).size;
  const lost = total((shard) => shard.lost);
  render(
    byId("overview"),
    tile(
      "Throughput",
      rate === null ? "–" : rate < 10 ? String(Number(rate.toPrecision(2))) : count(rate),
      "reports/s",
      `${count(consumed)} in all`,
      { trend: spark("rate", 1) },
    ),
    tile(
      "Lag",
      ...(lag < 1 ? [count(1000 * lag), "ms"] : span(lag).split(" ")),
      `${count(total((shard) => shard.backlog))} waiting`,
      { trend: spark("lag", 0.25), alarming: lag > SLOW_SECONDS },
    ),
    tile(
      "Entities",
      count(total((shard) => shard.entities[frame?.name] ?? 0)),
      "",
      frame ? `in the frame ${frame.name}` : "",
    ),
    tile(
      "Workers",
      count(workers),
      "active",
      `${served} of ${plural(status.shards.length, "shard")} served` +
        (lost ? `, ${plural(lost, "report")} lost` : ""),
      { alarming: served < status.shards.length || lost > 0 },
    ),
  );
}

function record(time, consumed) {
  if (time === samples.at(-1)?.time) return samples.at(-1);
  samples = samples.filter(
    (old) => old.time > time - WINDOW_SECONDS && old.time < time && old.consumed <= consumed,
  );
  const rate = samples.length ? rateUntil(time, consumed) : null;
  samples.push({ time, consumed, rate, lag: lagSeconds() });
  return samples.at(-1);
}

/** A low rate is taken over a longer time, so that a trickle does not read as nothing. */
function rateUntil(time, consumed) {
  const isEnough = (old) =>
    old.time <= time - RATE_SECONDS && consumed - old.consumed >= ENOUGH_REPORTS;
  const before = samples.findLast(isEnough) ?? samples[0];
  const rate = (consumed - before.consumed) / Math.max(time - before.time, 0.1);
  // After a burst, it must not take that long to fall.
  const quietSeconds = time - (samples.find((old) => old.consumed === consumed)?.time ?? time);
  return quietSeconds < RATE_SECONDS ? rate : Math.min(rate, 1 / quietSeconds);
}

/** A sparkline. Its scale reaches at least `floor`, so that noise looks flat. */
function spark(field, floor) {
  const known = samples.filter((sample) => sample[field] !== null);
  if (known.length < 2) return null;
  const [first, last] = [known[0].time, known.at(-1).time];
  const top = 1.15 * Math.max(floor, ...known.map((sample) => sample[field]));
  const path = line(known.map((at) => [(at.time - first) / (last - first), at[field] / top]));
  return chart(
    "spark",
    `The last ${span(last - first)}`,
    h("path.area", { d: `${path}V100H0Z` }),
    h("path", { d: path }),
  );
}

function tile(title, figure, unit, note, { trend, alarming } = {}) {
  const text = h("div", h("h2", title), h("p.figure", figure, " ", h("small", unit)), h("p", note));
  return h(`div.card.tile.${alarming ? "alarming" : ""}`, text, trend);
}
