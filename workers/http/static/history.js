// A chart of an entity's recent results, which ends at its result as of now.

import { get } from "./api.js";
import { h } from "./dom.js";
import { chart, hue, line, plural, section } from "./parts.js";
import { lagSeconds, service } from "./status.js";
import { ago } from "./time.js";

const KEPT = 120;
const CLOCKS_APART_SECONDS = 5;

/** Add the entity's new results to `shown.results`, which has the oldest first. */
export async function extendResults(shown, signal) {
  const { frame, entity, results, settled: since } = shown;
  // A report in the backlog will give a result dated at its arrival, so look back that far.
  const settled = service.status.time - lagSeconds() - CLOCKS_APART_SECONDS;
  const parameters = { frame: frame.name, entity, since, limit: KEPT };
  const answer = await get("entities/-/history", parameters, signal);
  const key = (result) => `${result.time} ${result.cause}`;
  const known = new Set(results.map(key));
  results.push(...answer.results.filter((result) => !known.has(key(result))).reverse());
  results.sort((a, b) => a.time - b.time).splice(0, results.length - KEPT);
  shown.settled = settled;
}

export function recentResults({ frame, results, present }, hypotheses) {
  if (!results.length || !present) return null;
  const start = results[0].time;
  const end = Math.max(present.time, results.at(-1).time, start + 0.001);
  const x = (result) => (result.time - start) / (end - start);
  const lines = hypotheses.map((hypothesis) => {
    const y = (result) => result.probability[hypothesis] ?? 0;
    // A result holds until the next one. After the last, only decay moves it.
    const steps = results.flatMap((result, index) =>
      [result, results[index + 1] ?? result].map((to) => [x(to), y(result)]),
    );
    return h("path", { style: hue(frame, hypothesis), d: line([...steps, [1, y(present)]]) });
  });
  const grid = [0, 50, 100].map((y) => h("line", { x2: 100, y1: y, y2: y }));
  return section(
    "Recent results",
    `probability, over ${plural(results.length, "result")}`,
    chart("history", "Each hypothesis's probability over time", grid, lines),
    h("p.axis.faint", ago(start), ago(end)),
  );
}
