// The list of learnt words, with its search and its buttons to forget.

import { ask, inTurn } from "./demo-server.js";
import { byId, element, notify, once, refill } from "./demo-view.js";

const find = byId("find");

function item(word) {
  const label = `Forget ${word}`;
  // The next word's button takes this one's place, so a held key or a double click must count once.
  const onclick = once(() => forget(word));
  const onkeydown = (event) => event.repeat && ["Enter", " "].includes(event.key) && event.preventDefault();
  const button = element("button", { ariaLabel: label, title: label }, "×");
  button.addEventListener("click", onclick);
  button.addEventListener("keydown", onkeydown);
  return element("li", {}, element("bdi", {}, word), button);
}

async function forget(word) {
  const reply = await inTurn(() => ask("/forget", word));
  if (!reply) {
    byId("count").textContent = "The word was not forgotten.";
    return;
  }
  if (reply.erased.length) notify(`Forgot ${reply.erased.join(", ")}.`);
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
