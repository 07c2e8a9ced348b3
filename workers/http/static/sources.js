// The health of a frame's sources, the unhealthy and then the most dissenting first.

import { get } from "./api.js";
import { byId, h, render } from "./dom.js";
import { ago, count, empty, meter, name, pill, plural, table } from "./parts.js";
import { currentRoute } from "./route.js";

const ROWS = 200;
const TONES = { ok: "ok", muted: "contested" };
const COLUMNS = [
  ["Source", "grows"],
  ["Health"],
  ["Dissent", "", "How far it has lately been at odds with the other sources"],
  ["Trust", "optional", "What was learned of it, or else its configured reliability"],
  ["Reports", "number.optional"],
  ["Last report", "number.optional"],
];

export async function showSources({ frame, now }, signal) {
  const { sources } = await get("sources", { frame: frame.name }, signal);
  const chosen = currentRoute().source;
  const urgency = (source) =>
    4 * (source.source === chosen) + 2 * (source.state !== "ok") + source.dissent;
  const rows = sources
    .sort((a, b) => urgency(b) - urgency(a))
    .slice(0, ROWS)
    .map((source) => [
      { "aria-current": source.source === chosen && "true" },
      h("strong", { title: source.source }, name(source.source)),
      pill(TONES[source.state] ?? "conflict", source.state.replaceAll("_", " ")),
      meter(source.dissent, TONES[source.state] ?? "conflict"),
      meter(source.trust, "accent"),
      count(source.reports),
      h("span.faint", ago(now() - source.last_report)),
    ]);
  const note =
    `${plural(sources.length, "source")}${sources.length > ROWS ? ` (${ROWS} shown)` : ""}. ` +
    "The command dsfusion health says for which entities a source is unhealthy, and why.";
  render(
    byId("sources"),
    rows.length
      ? [table(COLUMNS, rows), h("footer.bar", note)]
      : empty("No source has reported yet", "Each appears here with its first report."),
  );
}
