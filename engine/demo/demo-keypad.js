// Keys that each stand for several letters, as on a switch or an old phone.

import { beforeCursor, field, take } from "./demo-field.js";
import { ask, inTurn } from "./demo-server.js";
import { byId, element, once } from "./demo-view.js";

const KEYS = ["abc", "def", "ghi", "jkl", "mno", "pqrs", "tuv", "wxyz"];
const MOST_PRESSES = 32;

let presses = [];

async function setPresses(latest) {
  presses = latest;
  byId("pressed").textContent = presses.join(" ");
  byId("keypad-words").replaceChildren();
  const text = beforeCursor();
  const reply = latest.length && await inTurn(() => presses === latest && ask("/keys", `${latest.join(" ")}\n${text}`));
  if (!reply || presses !== latest) return;
  const button = (each) => element("button", { onclick: once(() => text === beforeCursor() && take(each)) }, each.text);
  byId("keypad-words").replaceChildren(...reply.suggestions.map(button));
}

byId("keypad").append(
  ...KEYS.map((key) => element("button", { onclick: () => setPresses([...presses, key].slice(0, MOST_PRESSES)) }, key)),
  element("button", { ariaLabel: "Take back a key", onclick: () => setPresses(presses.slice(0, -1)) }, "⌫"));
field.addEventListener("input", () => presses.length && setPresses([]));
