// Corrects a word when a space or a mark ends it, shows that, and undoes it on Backspace.

import { edit, field, isStill, snapshot } from "./demo-field.js";
import { ask, inTurn } from "./demo-server.js";
import { byId, element } from "./demo-view.js";

const ENDS_WORD = /^[ ,;!?]$/;

/** The last correction while it can be undone, with the field as it left it. */
let made = null;

/** Replace `old`, which follows `before`, and keep the cursor where it is in the text. */
function replace(before, old, text) {
  const cursor = field.selectionStart + text.length - old.length;
  edit({ from: before.length, to: before.length + old.length, text, cursor });
}

const isIntact = (text) =>
  field.value.startsWith(text) && field.selectionStart === field.selectionEnd && field.selectionStart >= text.length;

function show(correction) {
  made = correction;
  if (!made) return byId("correction").replaceChildren();
  const button = element("button", { onclick: undo, onmousedown: (event) => event.preventDefault() }, "Undo");
  byId("correction").replaceChildren(element("del", {}, made.typed), " → ", element("ins", {}, made.text), " ", button);
}

async function correct(text) {
  const { correction } = await inTurn(() => ask("/correct", text)) ?? {};
  if (!correction || !isIntact(text) || document.activeElement !== field) return;
  replace(correction.before, correction.typed, correction.text);
  show({ ...correction, state: field.selectionStart === text.length + correction.text.length - correction.typed.length && snapshot() });
}

function learnUndone({ typed }) {
  show(null);
  inTurn(() => ask("/undo", typed));
}

function undo() {
  const undone = made;
  show(null);
  if (!isIntact(undone.before + undone.text)) return;
  replace(undone.before, undone.text, undone.typed);
  learnUndone(undone);
}

/** Return what Backspace does straight after a correction. */
export const undoing = () => (made?.state && isStill(made.state) ? undo : null);

field.addEventListener("input", ({ data, inputType, isComposing }) => {
  if (made && inputType === "historyUndo" && field.value.startsWith(made.before + made.typed)) learnUndone(made);
  else if (made && !field.value.startsWith(made.before + made.text)) show(null);
  const text = field.value.slice(0, field.selectionStart);
  const isWanted = byId("autocorrect").checked && text.length <= field.dataset.longest;
  if (isWanted && inputType === "insertText" && !isComposing && ENDS_WORD.test(data ?? "")) correct(text);
});
