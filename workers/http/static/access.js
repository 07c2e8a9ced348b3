// Signing in, and what the token may do.

import { get, token } from "./api.js";
import { byId, render } from "./dom.js";

const REFUSALS = {
  unauthorized: "That token was refused.",
  forbidden: "That token may not read. Use one that has the scope “read”.",
};

let rights = { scopes: [] };

export async function readRights(signal) {
  rights = await get("token", {}, signal);
}

export const may = {
  publish: () => rights.scopes.includes("publish"),
  mute: () => rights.scopes.includes("operate"),
  recordTruth: () => may.mute() && !rights.sources,
  seeAllFrames: () => !rights.frames,
  seeRejected: () => !rights.frames && !rights.sources,
};

export function askForToken(reason) {
  byId("wrong-token").hidden = !token.get();
  render(byId("wrong-token"), REFUSALS[reason]);
  token.clear();
  for (const id of ["service", "sign-out", "frame", "tabs", "status", "notice"])
    byId(id).hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

export function listenToSignIn(onSignIn) {
  byId("sign-in").onsubmit = (event) => {
    event.preventDefault();
    token.set(byId("token").value.trim(), byId("remember").checked);
    byId("token").value = "";
    byId("sign-in").hidden = true;
    byId("status").hidden = false;
    onSignIn();
  };
  byId("sign-out").onclick = () => {
    token.clear();
    location.reload();
  };
}
