// The stored phrases, with the form that adds one.

import { ask, inTurn } from "./demo-server.js";
import { byId, element, once, refill } from "./demo-view.js";

async function change(path, body) {
  const reply = await inTurn(() => ask(path, body));
  if (!reply) return false;
  refill(byId("phrases"), reply.phrases.map(item), byId("phrase"));
  if (body) document.dispatchEvent(new Event("forgot"));
  return true;
}

function item([phrase, abbreviation]) {
  const label = `Remove ${phrase}`;
  const button = element("button", { ariaLabel: label, title: label, onclick: once(() => change("/remove-phrase", phrase)) }, "×");
  return element("li", {}, element("bdi", {}, abbreviation ? `${abbreviation} → ${phrase}` : phrase), button);
}

byId("phrase-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (await change("/phrases", `${byId("abbreviation").value}\n${byId("phrase").value}`)) event.target.reset();
});
change("/phrases", "");
