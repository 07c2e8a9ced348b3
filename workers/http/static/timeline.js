// An entity's whole history as bands. A click opens a moment, and a drag chooses a span.

import { may } from "./access.js";
import { askForTruth } from "./actions.js";
import { get } from "./api.js";
import { byId, h, onAction } from "./dom.js";
import {
  STATUSES,
  chart,
  chip,
  decision,
  hue,
  name,
  percent,
  pill,
  plural,
  prose,
  section,
  share,
} from "./parts.js";
import { currentRoute, linkWith } from "./route.js";
import { moment, now } from "./time.js";

const RANGES = { "5m": 300, "1h": 3600, "1d": 86400, "7d": 604800 };
const RENEW_MS = 30_000;
const LISTED_CHANGES = 5;
const LEAST_DRAG_PIXELS = 6;
const THINNEST_BAND = 0.4;

/** Fetch `shown.timeline` again if the entity has changed. It is costly, and changes are few. */
export async function renewTimeline(shown, signal) {
  const { frame, entity, timeline, results, present } = shown;
  const { since, until } = currentRoute();
  const verdict = (result) => JSON.stringify([result?.status, result?.decision]);
  const change = results.findLast((one, at) => at && verdict(one) !== verdict(results[at - 1]));
  const basis = String([since, until ?? [verdict(present), change?.time]]);
  if (timeline?.basis === basis && performance.now() < timeline.renewAt) return;
  const question = { frame: frame.name, entity, since, until };
  const answer = await get("entities/-/timeline", question, signal);
  shown.timeline = { ...answer, basis, renewAt: performance.now() + RENEW_MS };
}

/** The first and the last time of the bands. */
function period({ timeline, present }) {
  const { since, until } = currentRoute();
  const end = Number(until) || (present?.time ?? now());
  const start = Object.hasOwn(RANGES, since) ? end - RANGES[since] : Number(since);
  return [Math.min(start || (timeline.changes[0]?.time ?? end), end - 0.001), end];
}

export function timeline(shown) {
  const { since, until, at } = currentRoute();
  if (!shown.timeline?.changes.length && !shown.present && !since && !until) return null;
  const range = (value, text) =>
    chip("", linkWith({ since: value, until: null }), value === since && !until, text);
  const ranges = h(
    "nav.chips",
    { "aria-label": "Range" },
    Object.keys(RANGES).map((value) => range(value, value)),
    range(undefined, "all"),
  );
  if (!shown.timeline) return section("Timeline", ranges, h("p.faint.waiting", "Loading"));
  const [start, end] = period(shown);
  const x = (time) => Math.min(Math.max((time - start) / (end - start), 0), 1);
  const mark = (kind, from, to) =>
    h(`i.${kind}`, { style: `left: ${percent(x(from))}; width: ${percent(x(to) - x(from))}` });
  const lanes = bands(shown, x);
  return section(
    "Timeline",
    ranges,
    h(
      "div.timeline",
      h(
        "div.faint",
        Object.keys(lanes).map((label) => h("span", label)),
      ),
      h(
        "div.lanes",
        Object.entries(lanes).map(([label, shapes]) =>
          chart("bands", `${label} over time`, shapes),
        ),
        shown.span && mark("chosen", ...shown.span),
        Number(at) >= start && Number(at) <= end && mark("moment", Number(at), Number(at)),
      ),
      h("p.axis.faint", h("span", moment(start)), h("span", moment(end))),
    ),
    controls(shown, Number(at) || Infinity),
    !shown.timeline.changes.length && h("p.faint.note", "History has no change of it by then."),
    shown.timeline.notes.map((note) => h("p.faint.note", prose(note))),
  );
}

function bands({ frame, timeline: { changes, truths } }, x) {
  const band = (tone, style, from, to, text) => {
    const width = Math.max(100 * (x(to) - x(from)), THINNEST_BAND);
    const box = { x: Math.min(100 * x(from), 100 - width), width, height: 100, style };
    return h(`rect.${tone}`, box, h("title", `${text} from ${moment(from)}`));
  };
  const spans = changes.map((one, index) => ({ ...one, to: changes[index + 1]?.time ?? Infinity }));
  const truth = ({ hypothesis, since, until }) =>
    band("decided", hue(frame, hypothesis), since, until ?? Infinity, hypothesis);
  return {
    Decision: spans
      .filter((one) => one.decision !== null)
      .map((one) => band("decided", hue(frame, one.decision), one.time, one.to, one.decision)),
    // The worst is drawn last, so that nothing covers a brief conflict.
    Status: spans
      .toSorted((a, b) => STATUSES.indexOf(b.status) - STATUSES.indexOf(a.status))
      .map((one) => band(one.status, null, one.time, one.to, one.status)),
    ...(truths.length && { Truth: truths.map(truth) }),
  };
}

function controls({ timeline: { changes }, span }, at) {
  const step = (text, change) =>
    h("a.button.small", { href: change && linkWith({ at: change.time }) }, text);
  const zoom = span && linkWith({ since: span[0], until: span[1] });
  return h(
    "p.controls",
    h(
      "span.faint",
      span ? `${moment(span[0])} to ${moment(span[1])}` : "Click a moment, or drag over a span",
    ),
    span
      ? h("a.button.small", { href: zoom }, "Zoom in")
      : [
          step(
            "‹ Earlier",
            changes.findLast((change) => change.time < at),
          ),
          step(
            "Later ›",
            changes.find((change) => change.time > at),
          ),
        ],
    may.recordTruth() && h("button.small", { "data-action": "truth" }, "Record the truth"),
  );
}

export function changeList({ frame, timeline }) {
  const item = ({ time, status, decision: decided, probability, suspect }) =>
    h(
      "li",
      h("a", { href: linkWith({ at: time }) }, h("time", moment(time))),
      h("span", pill(status)),
      h("span", decision(frame, decided), " ", decided !== null && share(probability[decided])),
      h("span.faint", suspect !== null && ["suspect ", name(suspect)]),
    );
  const newest = timeline?.changes.slice(-LISTED_CHANGES).reverse() ?? [];
  return (
    newest.length > 0 &&
    section(
      "Last changes",
      `${plural(timeline.count, "change")} on the timeline`,
      h("ol.changes", newest.map(item)),
    )
  );
}

export function listenToTimeline(current, draw) {
  byId("entity").addEventListener("pointerdown", (down) => {
    const lanes = down.target.closest(".lanes");
    if (!lanes || down.button) return;
    const shown = current();
    const [start, end] = period(shown);
    const { left, width } = lanes.getBoundingClientRect();
    const timeAt = ({ clientX }) =>
      start + (end - start) * Math.min(Math.max((clientX - left) / width, 0), 1);
    const drag = new AbortController();
    const until = (type, handle) => addEventListener(type, handle, { signal: drag.signal });
    shown.span = null;
    until("pointermove", (move) => {
      const isDrag = Math.abs(move.clientX - down.clientX) >= LEAST_DRAG_PIXELS;
      shown.span = isDrag ? [down, move].map(timeAt).sort((a, b) => a - b) : null;
      draw();
    });
    until("pointercancel", () => drag.abort());
    until("pointerup", () => {
      drag.abort();
      if (!shown.span) location.assign(linkWith({ at: timeAt(down).toFixed(6) }));
    });
  });
  addEventListener("hashchange", () => (current().span = null));
  onAction("truth", () => {
    const shown = current();
    askForTruth(
      shown.frame,
      shown.entity,
      shown.span ?? [Number(currentRoute().at) || now()],
      () => {
        shown.span = null;
        shown.timeline.renewAt = 0;
      },
    );
  });
}
