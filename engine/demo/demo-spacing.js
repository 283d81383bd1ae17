// Works out the edits that put a suggestion and its spaces into a text.
// An edit is { from, to, text, cursor }: `text` replaces from..to. Offsets count UTF-16 units.

const pattern = (...parts) => new RegExp(String.raw(...parts), "u");

const SCRIPTS = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tai_Le", "Tai_Tham", "Tai_Viet", "New_Tai_Lue"];
/** A character of a script without spaces between words, or punctuation that is as wide as one. */
const UNSPACED = String.raw`[${SCRIPTS.map((name) => String.raw`\p{sc=${name}}`).join("")}\u3001-\u303f\u3099-\u30ff\uff01-\uff0f\uff1a-\uff1f\uff5b-\uff9f]`;
const LETTER = String.raw`(?:(?!${UNSPACED})[\p{L}\p{N}\p{M}\u00ad\u200c\u200d])`;
const APOSTROPHE = String.raw`(?:['’׳״·]|(?<=\p{sc=Hebrew})")`;
const JOINER = String.raw`[-\u2010\u2011\u05be_.@&]`;
const OPENER = String.raw`[\p{Ps}¿¡]`;
const QUOTATIONS = ['""', "''", "“”", "‘’", "„“", "„”", "‚‘", "«»", "»«", "‹›", "›‹"];

const startsUnspaced = pattern`^${UNSPACED}`;
const endsUnspaced = pattern`${UNSPACED}\p{M}*$`;
const startsWithLetter = pattern`^${LETTER}`;
const endsInWord = pattern`${LETTER}(?:${APOSTROPHE}|${JOINER})?$`;
const endsOpen = pattern`(?:(?:^|[\s:]|${OPENER})\p{Quotation_Mark}+|^|\s|${OPENER}|[\p{Pd}/@#<])$`;
const startsClosed = pattern`^(?:[\p{Terminal_Punctuation}\p{Pe}…]|['’](?:s|d|m|ll|re|ve)(?!${LETTER})[^])`;
const startsNewWord = pattern`^(?:[\p{L}\p{N}\p{Extended_Pictographic}\p{RI}\p{Sc}]|${OPENER}|\p{Quotation_Mark}\p{L}{3})`;

/** Whether the cursor at the end of `before` is in a word or at its end. */
export const isInWord = (before) => pattern`[\p{L}\p{N}\p{M}](?:${APOSTROPHE}|[-_@])?$`.test(before.slice(-8));

/** Return how much of the text from `at` belongs to the word that `word` is to replace. */
function restOfWord(value, at, word) {
  if (!endsInWord.test(value.slice(0, at))) return /^\p{M}*/u.exec(value.slice(at))[0].length;
  // The other half of "well-paid" stays, unless the suggestion is such a compound too.
  const inner = pattern`${JOINER}`.test(word) ? `(?:${APOSTROPHE}|${JOINER})` : APOSTROPHE;
  const rest = new RegExp(`(?:${inner}?${LETTER})*`, "uy");
  rest.lastIndex = at;
  return rest.exec(value)[0].length;
}

/** Return the edit that takes a suggestion, which was made for the text before the selection. */
export function taking({ value, start, end, following }, { before, text: word }) {
  const from = before.length;
  const isNext = from === start;
  const gap = isNext && !endsOpen.test(before) && !endsUnspaced.test(before) && !startsUnspaced.test(word) ? " " : "";
  const isApart = start === end && (isNext || following === value.slice(end));
  let to = isApart ? end : end + restOfWord(value, end, word);
  const isThere = value.startsWith(word, from) && (endsUnspaced.test(word) || !startsWithLetter.test(value.slice(from + word.length)));
  if (isThere) to = Math.max(to, from + word.length);

  const after = value.slice(to);
  const wantsSpace = after ? startsNewWord.test(after) && !startsUnspaced.test(after) : to === end;
  const space = after.startsWith(" ") || (wantsSpace && !endsUnspaced.test(word)) ? " " : "";
  const text = gap + word + space;
  return { from, to: to + after.startsWith(" "), text, cursor: from + text.length };
}

/** Whether `mark` ends a quotation that is open at the end of `before`. */
function endsQuotation(before, mark) {
  const marks = before.replace(/(?<=\p{L})['’"](?=\p{L})/gu, "");
  return QUOTATIONS.some(([opening, closing]) => {
    if (closing !== mark) return false;
    const last = Math.max(marks.lastIndexOf(opening), marks.lastIndexOf(closing));
    return marks[last] === opening && endsOpen.test(marks.slice(0, last + 1));
  });
}

/** Return the edit that drops the space at `space`, if what was typed since has no use for it. */
export function closingUp({ value, start }, space) {
  const typed = value.slice(space + 1, start);
  if (typed === " ") return { from: space, to: start, text: " ", cursor: space + 1 };
  const closes = startsClosed.test(typed) || /^[”’]/.test(typed) || endsQuotation(value.slice(0, space), typed[0]);
  if (!closes) return null;
  const moved = startsNewWord.test(value.slice(start)) && !typed.endsWith(" ") ? " " : "";
  return { from: space, to: start, text: typed + moved, cursor: space + typed.length };
}
