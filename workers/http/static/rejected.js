// A frame's reports that did not count: those refused before Redis, and those that workers rejected.

import { get } from "./api.js";
import { byId, h, hasSelection, render } from "./dom.js";
import { chip, count, empty, offsetPager, prose, total } from "./parts.js";
import { currentRoute, linkWith } from "./route.js";
import { ago } from "./time.js";

const ROWS = 50;
const MOST_SAMPLES = 5;

const countAll = (answer) => total(answer.refused_counts) + total(answer.rejected_counts);

export async function countRejected(frame, signal) {
  return countAll(await get("rejected", { frame: frame?.name, limit: 1 }, signal));
}

/** Returns how many there are, of any reason. */
export async function showRejected(frame, signal) {
  const route = currentRoute();
  const { reason } = route;
  const offset = Math.max(0, Number(route.offset) || 0);
  const answer = await get("rejected", { frame: frame?.name, reason, offset, limit: ROWS }, signal);
  const chosen = (counts) => (reason ? (counts[reason] ?? 0) : total(counts));
  const [refusals, rejects] = [answer.refused_counts, answer.rejected_counts].map(chosen);
  const all = countAll(answer);
  if (hasSelection(byId("rejected"))) return all;
  render(
    byId("rejected"),
    (all > 0 || Boolean(reason)) && reasons(answer, all, reason),
    refusals > 0 && !offset && refused(answer.refused, refusals, route.rows),
    rejects > 0 && rejected(answer.rejected, rejects, offset),
    !refusals &&
      !rejects &&
      empty(
        reason ? "Nothing was rejected for that reason" : "Nothing was rejected",
        "A report that a worker, the HTTP API or a client cannot use appears here, with the reason.",
      ),
  );
  return all;
}

function reasons({ refused_counts: refused, rejected_counts: rejected }, all, chosen) {
  const one = (reason, text, number) =>
    chip("", linkWith({ reason, offset: null }), reason === chosen, text, number);
  return h(
    "nav.bar.chips",
    { "aria-label": "Reason" },
    one(undefined, "all", all),
    Object.keys({ ...refused, ...rejected })
      .sort()
      .map((reason) => one(reason, reason, (refused[reason] ?? 0) + (rejected[reason] ?? 0))),
  );
}

function refused(samples, number, showsAll) {
  const more = h("a", { href: linkWith({ rows: "all" }) }, `Show ${samples.length} samples`);
  return [
    heading(
      `Refused before they were stored: ${count(number)}`,
      "HTTP, `dsfusion publish` or a client told the sender, who must send them again. These are samples.",
    ),
    h("ol.rejects", samples.slice(0, showsAll ? ROWS : MOST_SAMPLES).map(item)),
    !showsAll && samples.length > MOST_SAMPLES && h("footer.bar", more),
  ];
}

function rejected(entries, number, offset) {
  return [
    heading(
      `Rejected by workers: ${count(number)}`,
      "Once the cause is fixed, `dsfusion rejected --redrive` sends them again.",
    ),
    h("ol.rejects", entries.map(item)),
    offsetPager({ offset, size: ROWS, shown: entries.length, total: number }),
  ];
}

const heading = (text, advice) => h("div.group", h("h2", text), h("p.faint", prose(advice)));

function item(entry) {
  const href = linkWith({ reason: entry.reason, offset: null });
  const times = entry.count > 1 && `${count(entry.count)} times, last `;
  const title = entry.id && `Entry ${entry.id} of shard ${entry.shard}`;
  return h(
    "li",
    h(
      "div.subtitle",
      h("a.pill.conflict", { href, title }, entry.reason),
      h("span.faint", times, ago(entry.time)),
    ),
    h("p", h("bdi", prose(entry.detail))),
    entry.data !== "" && h("pre", entry.data),
  );
}
