// A frame's sources, the unhealthy and then the most dissenting first, and one source in full.

import { muteButton } from "./actions.js";
import { get } from "./api.js";
import { byId, h, render } from "./dom.js";
import { SLOW_MS, keepUpdated, setSubject } from "./freshness.js";
import { troubles } from "./health.js";
import { holder } from "./row_order.js";
import { entityTable } from "./list.js";
import {
  byName,
  count,
  empty,
  entityLink,
  fact,
  healthPill,
  healthTone,
  meter,
  name,
  offsetPager,
  section,
  share,
  table,
  title,
} from "./parts.js";
import { lagSeconds, service } from "./status.js";
import { linkToDetail, linkWith } from "./route.js";
import { ago, span } from "./time.js";

const ROWS = 50;
const SEARCH_PAUSE_MS = 3000;
const DISSENT = "How far it has lately been at odds with the other sources";
const TRUST = "What was learned of it, or else its configured reliability";
const COLUMNS = [
  ["Source", "name.grows"],
  ["Health"],
  ["Dissent", "", DISSENT],
  ["Reports", "number.roomy"],
  ["Last report", "number.optional"],
];

const inHeldOrder = holder((row) => row.source);

export function openSources(frame, route, signal) {
  const { source } = route;
  const limit = Number(route.rows) || ROWS;
  const found = { limit };
  const draw = () => source && found.wrong && showSource(frame, source, found);
  const choose = empty("Choose a source", "See where it is unhealthy, and what it opposes.");
  setSubject("source-list", frame.name);
  setSubject("source", [frame.name, source], source ? [title(source), empty("Loading")] : choose);
  keepUpdated(source ? ["source-list", "source"] : ["source-list"], SLOW_MS, signal, async () => {
    // Taken first, since the status may move on while the sources are read.
    const countedUntil = readUntil();
    const { sources } = await get("sources", { frame: frame.name }, signal);
    for (const one of sources) {
      const isOverdue = one.last_report + (one.ttl_seconds ?? Infinity) < countedUntil;
      if (isOverdue && one.state === "ok") one.state = "silent";
    }
    showList(frame, sources, route);
    if (!source) return;
    found.figures = sources.find((one) => one.source === source);
    found.wrong = await get("health", { frame: frame.name, source, limit }, signal);
    draw();
  });
  if (!source) return;
  keepUpdated([], SEARCH_PAUSE_MS, signal, async () => {
    found.opposed = await findOpposed(frame, source, limit, signal);
    draw();
  });
}

/** The time up to which the workers have read every report, and saved their counts of them. */
function readUntil() {
  const { time, shards } = service.status;
  return time - lagSeconds() - 2 * Math.min(Math.max(1, shards.length / 8), 8);
}

async function findOpposed(frame, source, most, signal) {
  const entities = [];
  let after;
  do {
    const limit = Math.min(most - entities.length, 1000);
    const page = await get("opposed", { frame: frame.name, source, limit, after }, signal);
    entities.push(...page.entities);
    after = page.next;
  } while (after && entities.length < most);
  return { entities, hasMore: Boolean(after) };
}

function showList(frame, sources, route) {
  const urgency = (one) => 200 * (one.state !== "ok") + Math.round(100 * one.dissent);
  sources.sort((a, b) => urgency(b) - urgency(a) || byName(a.source, b.source));
  const offset = Math.max(0, Number(route.offset) || 0);
  const page = sources.slice(offset, offset + ROWS);
  const { rows, note } = inHeldOrder([frame.name, offset], page, ROWS);
  const cells = ({ source, state, dissent, reports, last_report: time, hasLeft }) => [
    { "aria-current": source === route.source && "true" },
    h("a.row", { href: linkToDetail({ source }), "data-key": source }, name(source)),
    ...(hasLeft
      ? [h("span.pill.unknown", "moved"), "", "", ""]
      : [
          healthPill(state),
          meter(dissent, healthTone(state)),
          count(reports),
          h("span.faint", ago(time)),
        ]),
  ];
  const pages = { offset, size: ROWS, shown: page.length, total: sources.length };
  render(
    byId("source-list"),
    sources.length
      ? [table(COLUMNS, rows.map(cells)), offsetPager(pages, note)]
      : empty("No source has reported yet", "Each appears here with its first report."),
  );
}

function showSource(frame, source, { figures, wrong, opposed, limit }) {
  const { unhealthy, matches } = wrong;
  const across = unhealthy.find((event) => event.entity === null);
  const more = h("a.more", { href: linkWith({ rows: limit + ROWS }) }, "Show more");
  const events = unhealthy.toSorted((a, b) => byName(a.entity ?? "", b.entity ?? ""));
  const opener = ({ entity }) => entityLink(frame.name, entity);
  render(
    byId("source"),
    title(
      source,
      figures && healthPill(figures.state),
      muteButton({ frame: frame.name, source, state: across?.state }),
    ),
    figures ? facts(figures) : h("p.remark", "No report of this source has been read."),
    figures?.state === "silent" &&
      !matches &&
      h("p.remark", "It has sent nothing within its ttl, so none of its reports counts."),
    matches > 0 &&
      section("Unhealthy or muted", count(matches), troubles(events), matches > limit && more),
    section(
      "Opposes",
      "among the entities that are contested or in conflict",
      opposed?.entities.length
        ? [entityTable(frame, opposed.entities, opener), opposed.hasMore && more]
        : h("p.faint", opposed ? "None of them." : "Searching"),
    ),
  );
}

const facts = (figures) =>
  h(
    "dl.facts",
    fact("Dissent", share(figures.dissent), DISSENT),
    fact("Trust", share(figures.trust), TRUST),
    fact("Reports", count(figures.reports)),
    fact("Last report", ago(figures.last_report)),
    fact("ttl", figures.ttl_seconds === null ? "never" : span(figures.ttl_seconds)),
  );
