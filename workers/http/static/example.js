// What an empty frame shows: a command that sends it a first report.

import { may } from "./access.js";
import { token } from "./api.js";
import { toast } from "./actions.js";
import { byId, h, onAction } from "./dom.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function example(frame) {
  const mass = { [frame.hypotheses[0]]: 0.8 };
  const report = { frame: frame.name, entity: "example", source: "me", mass };
  const lines = [
    `curl ${quoted(new URL("v1/reports", location.href).href)}`,
    token.get() && '-H "Authorization: Bearer $DSFUSION_TOKEN"',
    `-d ${quoted(JSON.stringify(report))}`,
  ];
  const needs = may.publish() ? "" : ", with a token that may publish";
  return h(
    "div.empty",
    h("strong", "No entities yet"),
    h("p", `Send a first report from a terminal${needs}:`),
    h("pre", { id: "example" }, lines.filter(Boolean).join(" \\\n  ")),
    isSecureContext && h("button", { "data-action": "copy" }, "Copy"),
  );
}

onAction("copy", async () => {
  await navigator.clipboard.writeText(byId("example").textContent);
  toast("Copied.");
});
