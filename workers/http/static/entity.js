// One entity, now or at an earlier time: its result, each source's part in it, and its past.

import { get } from "./api.js";
import { byId, h, render } from "./dom.js";
import { QUICK_MS, SLOW_MS, keepUpdated, setSubject } from "./freshness.js";
import { troubles } from "./health.js";
import { extendResults, recentResults } from "./history.js";
import {
  decision,
  empty,
  fact,
  hue,
  name,
  percent,
  pill,
  prose,
  section,
  share,
  sourceLink,
  title,
} from "./parts.js";
import { reports } from "./reports.js";
import { currentRoute, link, linkWith } from "./route.js";
import { ago, moment } from "./time.js";
import { changeList, listenToTimeline, renewTimeline, timeline } from "./timeline.js";

const MOST_HYPOTHESES = 8;
const NO_ENTITY = ["not_found", "bad_entity"];

/** All that is known of the open entity. Its three polls each fill a part. */
let shown = {};

listenToTimeline(() => shown, draw);

export function openEntity(frame, { entity, at }, signal) {
  const choose = empty(
    "Choose an entity",
    "See what is believed of it, and which source says what.",
  );
  setSubject("entity", [frame.name, entity], entity ? [title(entity), empty("Loading")] : choose);
  if (shown.frame?.name !== frame.name || shown.entity !== entity) shown = { entity, results: [] };
  shown.frame = frame;
  if (!entity) return;
  const keepDrawn = (ids, pauseMs, update) =>
    keepUpdated(ids, pauseMs, signal, () => update(shown, signal).then(draw));
  keepDrawn(["entity"], QUICK_MS, () => explain(at, signal));
  keepDrawn([], SLOW_MS, extendResults);
  keepDrawn([], QUICK_MS, renewTimeline);
}

async function explain(at, signal) {
  const { frame, entity } = shown;
  const ask = (at) =>
    get("entities/-/explain", { frame: frame.name, entity, at }, signal).then(
      (explanation) => ({ ...explanation, at }),
      (problem) => {
        const isAnswer = at ? problem.reason !== "offline" : NO_ENTITY.includes(problem.reason);
        if (!isAnswer) throw problem;
        return { problem, at };
      },
    );
  const [present, then] = await Promise.all([ask(), at && shown.explanation?.at !== at && ask(at)]);
  shown.present = present.result;
  shown.explanation = at ? then || shown.explanation : present;
}

function draw() {
  const { frame, entity, explanation } = shown;
  if (!explanation) return;
  const { result, parts, health, at, notes = [] } = explanation;
  const ranked = result
    ? frame.hypotheses.toSorted((a, b) => result.probability[b] - result.probability[a])
    : frame.hypotheses;
  const most = currentRoute().hypotheses ? Infinity : MOST_HYPOTHESES;
  const leading = frame.hypotheses.filter((hypothesis) => ranked.indexOf(hypothesis) < most);
  render(
    byId("entity"),
    title(entity, result && pill(result.status), at && pastLabel(result?.time ?? Number(at))),
    result ? facts(frame, result) : absence(explanation),
    timeline(shown),
    notes.map((note) => h("p.remark", "This may not be exact: ", prose(note), ".")),
    result && [
      health.length > 0 && h("section", troubles(health, { isPast: Boolean(at) })),
      intervals(frame, result, leading),
      reports(frame, result, parts, result.decision ?? ranked[0], Boolean(at)),
    ],
    recentResults(shown, leading),
    changeList(shown),
  );
}

function pastLabel(time) {
  const back = h("a", { href: linkWith({ at: null }) }, "Back to now");
  return h("span.past", Number.isFinite(time) && h("b", `As it was at ${moment(time)}`), back);
}

/** Why there is no result. Only its history tells an expired entity from a mistyped name. */
function absence({ problem, at }) {
  if (problem.reason !== "not_found") return empty("It cannot be shown", prose(problem.message));
  if (at) return empty("It had no evidence then", "Choose another moment on the timeline.");
  if (!shown.timeline) return empty("Loading");
  const last = shown.timeline.changes.at(-1);
  const known = shown.timeline.changes.findLast((change) => change.status !== "unknown");
  if (known) {
    const why = h("a", { href: linkWith({ at: known.time }) }, "See why");
    const decided = ["Its last decision was ", decision(shown.frame, known.decision), ". ", why];
    return empty(
      ["All its reports have expired", last !== known && [", ", ago(last.time)]],
      decided,
    );
  }
  const href = link({ frame: shown.frame.name, search: shown.entity });
  const certain = !shown.timeline.notes.length && !currentRoute().until;
  return empty(
    certain ? "No entity has this name" : "Nothing is stored for this name",
    certain ? "History has none either. " : "It is mistyped, or its reports expired. ",
    h("a", { href }, "Search for names that contain it"),
  );
}

function facts(frame, result) {
  const { suspect } = result;
  return h(
    "dl.facts",
    fact("Decision", decision(frame, result.decision)),
    fact(
      "Suspect",
      suspect === null ? h("span.faint", "none") : sourceLink(frame.name, suspect),
      "The source that most opposes the result",
    ),
    fact(
      "Disagreement",
      share(result.disagreement),
      "The share of the evidence against the winner",
    ),
    fact("Conflict K", share(result.conflict), "The mass on the empty set, before normalising"),
    fact("Rule", result.rule + (result.approximate ? " (approximate)" : "")),
  );
}

function intervals(frame, result, leading) {
  const rows = leading.map((hypothesis) => {
    const [belief, plausibility, probability] = ["belief", "plausibility", "probability"].map(
      (field) => result[field][hypothesis] ?? 0,
    );
    const label = `belief ${share(belief)}, plausibility ${share(plausibility)}`;
    return h(
      `div.interval.${hypothesis === result.decision ? "won" : ""}`,
      { style: hue(frame, hypothesis) },
      name(hypothesis),
      h(
        "span.track",
        { role: "img", "aria-label": label },
        h("i.plausible", { style: `width: ${percent(plausibility)}` }),
        h("i.believed", { style: `width: ${percent(belief)}` }),
        h("i.probable", { style: `left: ${percent(probability)}` }),
      ),
      h("span.faint", `${share(belief)}–${share(plausibility)}`),
      h("b", share(probability)),
    );
  });
  const legend = h(
    "span.legend",
    [
      ["believed", "belief"],
      ["plausible", "plausibility"],
      ["probable", "probability"],
    ].map(([kind, text]) => h("span", h(`i.${kind}`), text)),
  );
  const others = frame.hypotheses.length - leading.length;
  const href = linkWith({ hypotheses: "all" });
  return section(
    "Hypotheses",
    legend,
    h("div.intervals", rows),
    others > 0 && h("a.more", { href }, `Show ${others} more that are less probable`),
  );
}
