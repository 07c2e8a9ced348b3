// What is wrong now: its own tab, and its first lines above the entities.

import { may } from "./access.js";
import { muteButton } from "./actions.js";
import { get } from "./api.js";
import { byId, h, render } from "./dom.js";
import { isHeld } from "./row_order.js";
import { byName, count, empty, entityLink, healthPill, prose, sourceLink } from "./parts.js";
import { service } from "./status.js";
import { currentRoute, link, linkWith, viewOf } from "./route.js";
import { ago, moment } from "./time.js";

const ROWS = 200;
const PER_SOURCE = 5;
const FIRST_LINES = 3;

/** The server gives a mute's end in UTC, and the page shows local times. */
const withLocalEnd = (detail) =>
  detail.replace(/\d{4}-\S+Z$/, (end) => moment(Date.parse(end) / 1000));

/** Returns how many troubles there are. */
export async function showHealth(frame, signal) {
  const route = currentRoute();
  const limit = (viewOf(route) === "health" && Number(route.rows)) || ROWS;
  const question = { frame: !may.seeAllFrames() && frame.name, limit, per_source: PER_SOURCE };
  const { unhealthy, matches } = await get("health", question, signal);
  const events = unhealthy.sort(byUrgency);
  const more = events.length === limit && linkWith({ rows: limit + ROWS });
  render(
    byId("health"),
    events.length
      ? troubles(events)
      : empty(
          "No source is unhealthy or muted",
          "One that is stuck, noisy, out of range, silent or dissenting appears here, with why.",
        ),
    matches > events.length &&
      h(
        "footer.bar",
        h(
          "span",
          `${count(events.length)} of ${count(matches)}. Open a source to see all of its own.`,
        ),
        more && h("a.button", { href: more }, "Show more"),
      ),
  );
  showFirstLines(events, matches);
  return matches;
}

function showFirstLines(events, matches) {
  const first = events.slice(0, FIRST_LINES);
  // More lines or fewer would move the list below.
  if (isHeld() && first.length !== byId("trouble").querySelectorAll("li").length) return;
  const href = link({ view: "health", frame: currentRoute().frame });
  render(
    byId("trouble"),
    first.length > 0 && troubles(first),
    matches > first.length && h("footer.bar", h("a", { href }, `See all ${count(matches)}`)),
  );
}

const byUrgency = (a, b) =>
  (a.state === "muted") - (b.state === "muted") ||
  (a.entity !== null) - (b.entity !== null) ||
  byName(a.source, b.source) ||
  byName(a.entity ?? "", b.entity ?? "");

/** Health events as lines: who, where, why and since when. Those of the past have no button. */
export function troubles(events, { isPast } = {}) {
  const hasFrames = service.status.frames.length > 1;
  const item = (event) => {
    const { frame, source, entity, state, detail, time } = event;
    return h(
      "li",
      healthPill(state),
      h(
        "p",
        h("strong", sourceLink(frame, source)),
        " ",
        h("bdi", prose(state === "muted" ? withLocalEnd(detail) : detail)),
        h(
          "small.faint",
          entity === null ? "Across entities" : ["On ", entityLink(frame, entity)],
          hasFrames && [" in ", h("bdi", frame)],
          ` since ${moment(time)} · `,
          ago(time),
        ),
      ),
      !isPast && muteButton(event),
    );
  };
  return h("ol.troubles", events.map(item));
}
