// The field that is typed in. Every change to it goes through the browser's undo history.

import { closingUp, isInWord, taking } from "./demo-spacing.js";

export const field = document.getElementById("text");

/** The text up to and with the space that came with the last suggestion, while that may yet go. */
let spaced = null;
/** What followed the cursor when the word in hand was begun. It is no part of that word. */
let following = null;

export const snapshot = () => ({ value: field.value, start: field.selectionStart, end: field.selectionEnd, following });
export const beforeCursor = () => field.value.slice(0, field.selectionStart);
export const isStill = ({ value, start, end }) =>
  field.value === value && field.selectionStart === start && field.selectionEnd === end;

export function edit({ from, to, text, cursor }) {
  spaced = null;
  // Losing the focus ends an input method's composition, and the current step of undo.
  field.blur();
  field.focus();
  field.setSelectionRange(from, to);
  // No other call edits a field and keeps its undo history.
  if (!document.execCommand(text ? "insertText" : "delete", false, text)) {
    field.setRangeText(text);
    field.dispatchEvent(new InputEvent("input"));
  }
  field.setSelectionRange(cursor, cursor);
}

export function take(suggestion) {
  const change = taking(snapshot(), suggestion);
  edit(change);
  if (change.text.endsWith(" ")) spaced = beforeCursor();
}

function closeUp(event) {
  if (spaced === null || event.isComposing) return;
  if (!beforeCursor().startsWith(spaced) || event.inputType?.startsWith("history")) {
    spaced = null;
  } else {
    const change = closingUp(snapshot(), spaced.length - 1);
    if (change) edit(change);
  }
}

field.addEventListener("beforeinput", ({ inputType }) => {
  const after = field.value.slice(field.selectionEnd);
  if (inputType.startsWith("insert") && !isInWord(beforeCursor())) following = after;
  else if (inputType.startsWith("history") || following !== after) following = null;
});
field.addEventListener("input", closeUp);
field.addEventListener("compositionend", () => setTimeout(closeUp, 0, {}));
field.addEventListener("input", ({ inputType }) => {
  // Undo selects the letters that it brings back, and the next key would erase them.
  if (inputType === "historyUndo") field.selectionStart = field.selectionEnd;
});
