// Ties the keys and the field to the server's replies.
// A suggestion is only ever put into the text that it was made for.

import { undoing } from "./demo-correct.js";
import { beforeCursor, edit, field, isStill, snapshot, take } from "./demo-field.js";
import "./demo-keypad.js";
import { listLearnt } from "./demo-learnt.js";
import "./demo-phrases.js";
import { ask, inTurn } from "./demo-server.js";
import { isInWord, taking } from "./demo-spacing.js";
import { MODIFIER, byId, notify, report, showFinished, showLetters, showLine, showSuggestions, showWeights } from "./demo-view.js";

const LONGEST = Number(field.dataset.longest);
const NO_REPLY = { suggestions: [], words: [], rest: "", unscored: 0 };

/** The suggestions on the page, and the text that they are for. That is null if they are outdated. */
let shown = { text: null, suggestions: [] };
/** A Tab that waits for its reply: the field as it was, and a promise of the suggestion. */
let waitingTab = null;

const excess = (text) => (text.length > LONGEST ? Math.max([...text].length - LONGEST, 0) : 0);
const isCurrent = () => shown.text === beforeCursor();

function markOutdated() {
  byId("suggestions").ariaBusy = String(!isCurrent());
}

/** Return the suggestions for `text`, and show them if it is still before the cursor. */
async function suggest(text) {
  if (shown.text === text) return shown.suggestions;
  const reply = (!excess(text) && await ask("/typed", text)) || NO_REPLY;
  if (text === beforeCursor()) {
    shown = { text, suggestions: reply.suggestions };
    showSuggestions(reply.suggestions, isInWord(text), choose);
    showLetters(reply.letters ?? [], typeLetter);
    if (reply.sources) showWeights(reply);
    markOutdated();
    fillInSurprise(shown, reply);
  }
  return reply.suggestions;
}

/** Show a reply's surprises, and fetch those that it lacks for as long as it is the one shown. */
async function fillInSurprise(own, reply) {
  while (reply && shown === own) {
    showLine(reply);
    reply = reply.unscored && await ask("/surprise", own.text);
  }
}

function refresh() {
  const text = beforeCursor();
  markOutdated();
  inTurn(() => text === beforeCursor() && suggest(text));
}

function profileChanged() {
  shown = { text: null, suggestions: [] };
  refresh();
}

function choose(index) {
  if (!isCurrent()) notify("That suggestion was out of date, so it was not taken.");
  else if (shown.suggestions[index]) take(shown.suggestions[index]);
}

function typeLetter(letter) {
  const { start, end } = snapshot();
  if (isCurrent()) edit({ from: start, to: end, text: letter, cursor: start + letter.length });
}

async function takeFirst() {
  if (isCurrent()) return choose(0);
  const text = beforeCursor();
  const tab = waitingTab = { state: snapshot(), suggestion: inTurn(async () => (await suggest(text))[0]) };
  const suggestion = await tab.suggestion;
  if (waitingTab !== tab) return;
  waitingTab = null;
  if (suggestion && isStill(tab.state) && document.activeElement === field) take(suggestion);
}

/** Empty the field for the next line at once, and put this one back if it cannot be learnt. */
function finish() {
  let line = field.value;
  if (!line.trim() || excess(line)) return;
  const tab = waitingTab && isStill(waitingTab.state) ? waitingTab : null;
  waitingTab = null;
  edit({ from: 0, to: line.length, text: "", cursor: 0 });
  notify("Learning the line…");
  inTurn(async () => {
    const suggestion = await tab?.suggestion;
    if (suggestion) {
      const { from, to, text } = taking(tab.state, suggestion);
      line = line.slice(0, from) + text + line.slice(to);
    }
    const reply = await ask("/finished", line);
    if (!reply) return putBack(line);
    notify("Learnt.");
    showFinished(reply);
    profileChanged();
    listLearnt();
  });
}

function putBack(line) {
  const text = field.value ? `${line}\n` : line;
  edit({ from: 0, to: 0, text, cursor: text.length + field.selectionStart });
  report("line", "Your line was not learnt, and is back in the field.");
}

/** Return what a key does in the field, or nothing if it is the browser's to handle. */
function actionOf({ key, code, altKey, ctrlKey, metaKey, shiftKey }) {
  const held = [altKey && "Alt", ctrlKey && "Ctrl", metaKey && "Meta", shiftKey && "Shift"].filter(Boolean).join();
  if (held === MODIFIER && /^Digit[1-5]$/.test(code)) return () => choose(code.at(-1) - 1);
  if (held) return null;
  if (key === "Enter") return finish;
  if (key === "Backspace") return undoing();
  if (key === "Escape") return () => (byId("suggestions").firstChild ?? byId("surprise")).focus();
  const hasOffer = !isCurrent() || shown.suggestions.length;
  return key === "Tab" && isInWord(beforeCursor()) && hasOffer ? takeFirst : null;
}

field.addEventListener("keydown", (event) => {
  // Safari ends a composition before its last key, which only the code 229 gives away.
  const action = event.isComposing || event.keyCode === 229 ? null : actionOf(event);
  if (action) {
    event.preventDefault();
    action();
  }
});
field.addEventListener("input", () => {
  const over = excess(field.value).toLocaleString("en");
  const tooLong = `Too long to learn: a line holds ${LONGEST.toLocaleString("en")} characters. Remove ${over} to go on.`;
  report("length", over === "0" ? "" : tooLong);
  report("line", "");
  notify("");
  refresh();
});
document.addEventListener("selectionchange", refresh);
document.addEventListener("forgot", profileChanged);
refresh();
listLearnt();
