// The list of learnt words, with its search and its buttons to forget.

import { ask, inTurn } from "./demo-server.js";
import { byId, element, refill } from "./demo-view.js";

const find = byId("find");

function item(word) {
  const label = `Forget ${word}`;
  const button = element("button", { ariaLabel: label, title: label, onclick: () => forget(word) }, "×");
  return element("li", {}, element("bdi", {}, word), button);
}

async function forget(word) {
  if (!await inTurn(() => ask("/forget", word))) {
    byId("count").textContent = "The word was not forgotten.";
    return;
  }
  document.dispatchEvent(new Event("forgot"));
  listLearnt();
}

export async function listLearnt() {
  const part = find.value.trim();
  const reply = await inTurn(() => part === find.value.trim() && ask("/learnt", part));
  if (!reply) return;
  const { words, count } = reply;
  refill(byId("learnt"), words.map(item), find);
  const all = `${count.toLocaleString("en")} ${count === 1 ? "word" : "words"}`;
  byId("count").textContent = words.length < count ? `The commonest ${words.length} of ${all}` : all;
}

find.addEventListener("input", listLearnt);
