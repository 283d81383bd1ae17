// Draws the server's replies. What was typed only ever goes into text nodes.

export const byId = (id) => document.getElementById(id);
/** Goes with a suggestion's number. On a Mac, Alt and a digit type a character. */
export const MODIFIER = /Mac|iP/.test(navigator.platform) ? "Ctrl" : "Alt";

const MEANINGS = {
  "starter": "common usage",
  "model": "learns as it reads",
  "pretrained": "a transformer",
  "recent words": "yours",
  "own phrases": "yours",
  "new words": "not yet seen",
  "kn": "counts of phrases",
  "counts": "phrases seen before",
  "fofe": "a neural net",
  "tfrbm": "a net with memory",
  "tfrbm2": "a second net with memory",
  "rnn": "a recurrent net",
};
const HOTTEST_BITS = 20;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;
const problems = { length: "", line: "", server: "" };

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Return a click handler that ignores a double click's second, since another button may be there by then. */
export const once = (handle) => (event) => event.detail <= 1 && handle();

/** Replace a list's children. If one of its buttons had the focus, the one in its place gets it. */
export function refill(list, children, otherwise) {
  const focused = [...list.querySelectorAll("button")].indexOf(document.activeElement);
  list.replaceChildren(...children);
  const buttons = list.querySelectorAll("button");
  if (focused >= 0) (buttons[Math.min(focused, buttons.length - 1)] ?? otherwise).focus();
}

/** Set the problem of one kind, or clear it with "". */
export function report(kind, message) {
  problems[kind] = message;
  const text = problems.length || `${problems.line} ${problems.server}`.trim();
  if (byId("error").textContent !== text) byId("error").textContent = text;
}

export function notify(message) {
  byId("notice").textContent = message;
}

function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
}

export function showSuggestions(suggestions, tabTakes, onChoice) {
  const buttons = suggestions.map(({ text, probability }, index) => {
    const keys = `${MODIFIER}+${index + 1}`;
    const properties = {
      title: text,
      ariaKeyShortcuts: keys.replace("Ctrl", "Control"),
      onclick: once(() => onChoice(index)),
      onmousedown: (event) => event.preventDefault(), // A phone's keyboard stays open.
    };
    const key = element("kbd", { ariaHidden: "true" }, tabTakes && !index ? "Tab" : keys);
    return element("button", properties, element("span", { dir: "auto" }, text), element("small", {}, percent(probability), key));
  });
  refill(byId("suggestions"), buttons, byId("text"));
}

export function showLetters(letters, onChoice) {
  const NAMES = { " ": "space", "\n": "new line" };
  refill(byId("letters"), letters.map(([letter, probability]) => {
    const properties = { onclick: once(() => onChoice(letter)), onmousedown: (event) => event.preventDefault() };
    return element("button", properties, element("bdi", {}, NAMES[letter] ?? letter), " ", element("small", {}, percent(probability)));
  }), byId("text"));
}

export function showWeights(reply) {
  for (const id of ["sources", "experts"]) {
    byId(id).replaceChildren(...Object.entries(reply[id]).map(([name, value]) =>
      element("div", { className: "bar" },
        element("div", {}, `${name} `, element("small", {}, name in MEANINGS ? `(${MEANINGS[name]})` : "")),
        element("meter", { value, ariaLabel: name }),
        element("data", { value }, percent(value)))));
  }
}

function scored({ words, rest }) {
  const parts = words.flatMap(({ gap, word, bits }) => {
    const className = RIGHT_TO_LEFT.test(word) ? "rtl" : /\p{L}/u.test(word) ? "ltr" : "";
    const ruby = element("ruby", { className }, word, element("rt", { dir: "ltr" }, bits?.toFixed(1) ?? "new"));
    ruby.style.setProperty("--heat", Math.min((bits ?? HOTTEST_BITS) / HOTTEST_BITS, 1) ** 1.5);
    return [gap, ruby];
  });
  return [...parts, rest];
}

/** Show the surprises of the line that is being typed, scrolled to its end. */
export function showLine(reply) {
  const line = byId("line"), box = byId("surprise");
  line.replaceChildren(...scored(reply));
  box.scrollTop = line.offsetTop + line.offsetHeight - box.clientHeight;
}

export function showFinished(reply) {
  byId("lines").prepend(element("p", { dir: "auto" }, ...scored(reply)));
}
