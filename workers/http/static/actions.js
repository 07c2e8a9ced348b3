// What an operator can do: mute a source, unmute it, and record a truth.

import { may } from "./access.js";
import { Problem, post } from "./api.js";
import { byId, fill, h, onAction, render } from "./dom.js";
import { name, prose } from "./parts.js";
import { localText } from "./time.js";

const TOAST_MS = 6000;

let toastTimer;

export function toast(...message) {
  render(byId("toast"), message);
  byId("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), TOAST_MS);
}

/** A button that mutes a source, or ends its mute. It is not offered to a token that may not. */
export function muteButton({ frame, source, entity, state }) {
  const [action, text] = state === "muted" ? ["unmute", "Unmute"] : ["mute", "Mute"];
  const data = { "data-frame": frame, "data-source": source, "data-entity": entity };
  const label = `${text} ${source}`;
  return (
    may.mute() && h("button.small", { "data-action": action, "aria-label": label, ...data }, text)
  );
}

onAction("mute", ({ frame, source, entity }) => {
  const scopes = [["", "Every entity"]];
  if (entity) scopes.unshift([entity, `Only ${entity}`]);
  fill(byId("mute").querySelector("[name=entity]"), scopes, entity ?? "");
  ask("mute", ["Mute ", name(source)], async (fields) =>
    confirmMute(source, "muted", await post("mute", { frame, source, ...fields })),
  );
});

onAction("unmute", ({ frame, source, entity }) =>
  post("unmute", { frame, source, entity }).then(
    (receipt) => confirmMute(source, "unmuted", receipt),
    (problem) => toast("Nothing was unmuted: ", prose(problem.message)),
  ),
);

function confirmMute(source, state, { applied }) {
  toast(name(source), applied ? ` is ${state}.` : ` will be ${state} once a worker reaches that.`);
}

export function askForTruth(frame, entity, [since, until], onRecorded) {
  const inputs = byId("truth").querySelector("form").elements;
  const hypotheses = frame.hypotheses.map((hypothesis) => [hypothesis, hypothesis]);
  fill(inputs.hypothesis, [["", "Choose one"], ...hypotheses], "");
  inputs.since.value = inputs.until.min = localText(since);
  inputs.since.oninput = () => (inputs.until.min = inputs.since.value);
  inputs.until.value = until ? localText(Math.ceil(until)) : "";
  ask("truth", ["The truth about ", name(entity)], async ({ hypothesis, since, until }) => {
    const span = {
      since: Date.parse(since) / 1000,
      until: until ? Date.parse(until) / 1000 : null,
    };
    await post("truth", {}, { frame: frame.name, entity, hypothesis, ...span });
    toast("Recorded that ", name(entity), " was ", name(hypothesis), ".");
    onRecorded();
  });
}

/** Open a dialog, which stays open with the reason if `send` is refused. */
function ask(id, heading, send) {
  const dialog = byId(id);
  const [fault, submit] = [".fault", ".primary"].map((selector) => dialog.querySelector(selector));
  render(dialog.querySelector("h1"), heading);
  render(fault);
  dialog.querySelector("[type=button]").onclick = () => dialog.close();
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await send(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      render(fault, prose(error.message));
    } finally {
      submit.disabled = false;
    }
  };
  dialog.showModal();
}
