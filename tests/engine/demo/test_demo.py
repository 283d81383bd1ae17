"""The demo page in a browser, and its server.

The tests share one profile, so each relies only on words that it teaches, or on "tomo".
"""

import http.client
import json
import re
import shutil
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.wire import start

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
DESKTOP, PHONE = {"width": 900, "height": 900}, {"width": 320, "height": 640}
PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def host():
    with ExitStack() as stack:
        line = start(stack, "demo", "--port", 0).stdout.readline().decode()
        yield urlsplit(re.search(r"http://\S+", line)[0])


def request(host, path, body=None, headers=None):
    with closing(http.client.HTTPConnection(host.netloc)) as connection:
        method, data = ("GET", None) if body is None else ("POST", body.encode())
        connection.request(method, f"{path}?{host.query}", data, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def post(host, path, body):
    status, _, reply = request(host, path, body)
    assert status == 200, reply
    return json.loads(reply)


class Typist:
    """Uses the page, and can hold back or make up the server's replies."""

    def __init__(self, page):
        self.page, self.held = page, []
        self.field, self.error = page.locator("#text"), page.locator("#error")
        self.offered = page.locator("#suggestions button span")
        self.type, self.press = page.keyboard.type, page.keyboard.press
        self.paste = page.keyboard.insert_text

    def settle(self):
        expect(self.page.locator("#suggestions")).to_have_attribute("aria-busy", "false")

    def write(self, marked):
        """Fill the field, with the cursor at a `|` or the selection between two."""
        self.field.evaluate(
            """(field, marked) => {
                field.value = marked.replaceAll("|", "");
                const [before, selected, after] = marked.split("|");
                const length = after === undefined ? 0 : selected.length;
                field.setSelectionRange(before.length, before.length + length);
                field.dispatchEvent(new InputEvent("input"));
            }""",
            marked,
        )
        self.settle()

    def marked(self):
        return self.field.evaluate(
            "f => f.value.slice(0, f.selectionStart) + '|' + f.value.slice(f.selectionEnd)"
        )

    def enter(self, line):
        self.paste(line)
        self.press("Enter")
        expect(self.page.locator("#notice")).to_have_text("Learnt.")

    def offer(self, word, prefix):
        """Have `word` be the only suggestion, in place of the `prefix` that ends the text."""

        def reply(route):
            before = (route.request.post_data or "").removesuffix(prefix)
            suggestion = {"text": word, "probability": 1, "before": before}
            empty = {"words": [], "rest": "", "sources": {}, "experts": {}}
            route.fulfill(json={"suggestions": [suggestion]} | empty)

        self.page.unroute("**/typed?*")
        self.page.route("**/typed?*", reply)
        self.page.evaluate("document.dispatchEvent(new Event('forgot'))")  # It asks afresh.

    def hold(self, path):
        self.page.route(f"**{path}?*", lambda route: self.held.append(route))

    def release(self, how="continue_"):
        """Let the request that is held go on or fail, and hold no more."""
        while not self.held:
            self.page.evaluate("0")
        held, self.held = self.held, []
        self.page.route("**/*", lambda route: route.continue_())
        for route in held + self.held:
            getattr(route, how)()

    def compose(self, text):
        """Have an input method compose `text`, and leave it unfinished."""
        place = {"selectionStart": len(text), "selectionEnd": len(text)}
        session = self.page.context.new_cdp_session(self.page)
        session.send("Input.imeSetComposition", {"text": text} | place)


@pytest.fixture(scope="module")
def page():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    flags = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        # A page learns a moment late that its requests are intercepted, and one sent in that
        # moment escapes its route. With this route, they are intercepted from the start.
        page.context.route("**/never-asked", lambda route: route.abort())
        yield page


@pytest.fixture
def user(page, host):
    problems = []

    def note(problem):
        problems.append(problem)

    page.on("pageerror", note)
    page.set_viewport_size(DESKTOP)
    page.goto(host.geturl())
    user = Typist(page)
    user.settle()
    user.field.focus()
    yield user
    page.unroute_all(behavior="ignoreErrors")
    page.remove_listener("pageerror", note)
    assert not problems


def test_a_word_is_suggested_learnt_and_shown_as_text(user, page):
    user.type("😀 see you tomo")
    expect(user.offered.first).to_have_text("tomorrow")
    weights = page.locator("#weights").inner_text()
    user.press("Tab")
    expect(user.field).to_have_value("😀 see you tomorrow ")
    expect(page.locator("#line rt")).to_have_text([re.compile(r"new|\d+\.\d")] * 4)
    user.enter("<b>Zorblat</b>")
    expect(page.locator("#lines p")).to_contain_text("Zorblatnew</")
    user.type("hi zorb")
    expect(user.offered.first).to_have_text("Zorblat")
    expect(page.locator("#experts .bar")).to_contain_text(["kn", "counts", "fofe", "tfrbm"])
    assert page.locator("#weights").inner_text() != weights
    assert page.locator("b").count() == 0


def test_a_correction_shows_and_one_key_undoes_it_for_good(user, page):
    user.type("😀 my freind ")
    expect(user.field).to_have_value("😀 my friend ")
    expect(page.locator("#correction")).to_contain_text("freind → friend")
    user.press("Backspace")
    expect(user.field).to_have_value("😀 my freind ")
    user.type("and your freind wnat ")
    expect(user.field).to_have_value("😀 my freind and your freind want ")
    user.type("it")
    user.press("Backspace")
    assert user.marked() == "😀 my freind and your freind want i|"


def test_a_late_correction_keeps_what_was_typed_since(user):
    user.hold("/correct")
    user.type("I wnat it")
    user.release()
    expect(user.field).to_have_value("I want it")
    assert user.marked() == "I want it|"


def test_autocorrect_can_be_turned_off(user, page):
    page.get_by_label("Autocorrect").uncheck()
    user.field.focus()
    user.type("I wnat ")
    user.settle()
    assert user.marked() == "I wnat |"


def test_a_letter_and_a_word_from_eight_keys_can_be_taken(user, page):
    user.write("see you t|")
    page.locator("#letters button").first.click()
    expect(user.field).to_have_value(re.compile(r"see you t\w"))
    user.write("see you to|")
    for key in "mno", "mno", "pqrs":
        page.locator("#keypad").get_by_text(key).click()
    page.locator("#keypad-words").get_by_text("tomorrow", exact=True).click()
    expect(user.field).to_have_value("see you tomorrow ")


def test_a_stored_phrase_replaces_its_abbreviation_until_it_is_removed(user, page):
    page.get_by_label("Phrase", exact=True).fill("<i>be</i> right there")
    page.get_by_label("Abbreviation").fill("brt")
    page.get_by_role("button", name="Store").click()
    expect(page.locator("#phrases bdi")).to_have_text("brt → <i>be</i> right there")
    user.field.focus()
    user.type("ok brt ")
    expect(user.field).to_have_value("ok <i>be</i> right there ")
    page.locator("#phrases button").click()
    expect(page.locator("#phrases li")).to_have_count(0)


def test_a_first_words_capital_stays_at_the_start(user):
    user.enter("Please call me.")
    user.write("can you ple|")
    expect(user.offered.first).to_have_text("please")


def test_a_word_typed_just_before_another_leaves_that_one(user):
    user.write("see you |morning")
    user.type("tomo")
    user.settle()
    user.press("Tab")
    expect(user.field).to_have_value("see you tomorrow morning")


def test_a_double_click_takes_one_word(user, page):
    user.write("see you tomo|")
    user.offered.first.dblclick(delay=150)
    user.settle()
    assert user.marked() == "see you tomorrow |"


def test_every_number_is_explained(user, page):
    names = ["starter", "model", "pretrained", "recent words", "own phrases", "new words"]
    reply = {"suggestions": [], "words": [], "rest": "", "experts": {}}
    reply["sources"] = dict.fromkeys(names, 1 / 6)
    page.route("**/typed?*", lambda route: route.fulfill(json=reply))
    user.write("a|")
    expect(page.locator("#sources .bar")).to_contain_text(names)
    expect(page.locator("#sources small")).to_have_text([re.compile(r"\w")] * 6)
    expect(page.get_by_text("Inside the model")).to_be_hidden()
    for words in "Each percentage is the chance", "In bits: 1 is a chance of one in two":
        expect(page.get_by_text(words)).to_be_visible()


SPACING = {
    "within a word": [
        ("tomo|rrow", "tomo", "tomorrow", "tomorrow|"),
        ("see tomo|row then", "tomo", "tomorrow", "see tomorrow |then"),
        ("tomo|rrow, ok", "tomo", "tomorrow", "tomorrow|, ok"),
        ("tomo|rrow night", "tomo", "tomorrow night", "tomorrow night|"),
        ("I do|n't go", "do", "does", "I does |go"),
        ("I don|’t go", "don", "don’t", "I don’t |go"),
        ("l'|ecole", "l'", "l'école", "l'école|"),
        ("we|ll-paid", "we", "well", "well|-paid"),
        ("we|ll-pad", "we", "well-paid", "well-paid|"),
        ("'tomo|rrow' it is", "tomo", "tomorrow", "'tomorrow|' it is"),
        ("при|вед мир", "при", "привет", "привет |мир"),
        ("नम|स्ते जी", "नम", "नमक", "नमक |जी"),
        ("של|ום לך", "של", "שלי", "שלי |לך"),
        ("😀 𐐨|𐐩𐐪 x", "𐐨", "𐐨𐐫", "😀 𐐨𐐫 |x"),
    ],
    "beside punctuation": [
        ("(tomo|)", "tomo", "tomorrow", "(tomorrow|)"),
        ('"tomo|" he said', "tomo", "tomorrow", '"tomorrow|" he said'),
        ("see |you", "", "all", "see all |you"),
        ("yes,|", "", "we", "yes, we |"),
        ('he said "|', "", "we", 'he said "we |'),
        ('"yes"|', "", "we", '"yes" we |'),
        ("(“|", "", "we", "(“we |"),
        ("„ja“|", "", "wir", "„ja“ wir |"),
        ("er sagt »|", "", "wir", "er sagt »wir |"),
        ("[yes]|", "", "we", "[yes] we |"),
        ("¿|", "", "qué", "¿qué |"),
        ("نعم،|", "", "نحن", "نعم، نحن |"),
        ("ok 👩‍💻|", "", "we", "ok 👩‍💻 we |"),
        ("ok ❤️|", "", "we", "ok ❤️ we |"),
    ],
    "in scripts without spaces": [
        ("明|", "", "天", "明天|"),
        ("我|很好", "", "们", "我们|很好"),
        ("明|天见", "", "天", "明天|见"),
        ("好。|", "", "我", "好。我|"),
        ("𠮷|", "", "野", "𠮷野|"),
        ("コー|", "", "ヒー", "コーヒー|"),
        ("สว|ัสดี", "ว", "วั", "สวั|สดี"),
        ("用Pyt|写", "Pyt", "Python", "用Python|写"),
    ],
    "over a selection": [
        ("see |them| now", "", "you", "see you |now"),
        ("tomo|rr|ow now", "tomo", "tomorrow", "tomorrow |now"),
        ("😀 |to 😀|", "", "you", "😀 you |"),
    ],
}


@pytest.mark.parametrize("kind", SPACING)
def test_a_suggestion_is_spaced(user, kind):
    for marked, prefix, word, expected in SPACING[kind]:
        user.offer(word, prefix)
        user.write(marked)
        user.press("Alt+1")
        assert user.marked() == expected


def test_the_space_after_a_suggestion_gives_way_to_what_closes(user):
    user.offer("tomorrow", "tomo")
    for marked, typed, expected in [
        ("tomo|", ", ok", "tomorrow, ok|"),
        ("tomo|", "?!", "tomorrow?!|"),
        ("tomo|", "؟", "tomorrow؟|"),
        ("(tomo|", ").", "(tomorrow).|"),
        ('"tomo|', '"', '"tomorrow"|'),
        ('"a" tomo|', '"b', '"a" tomorrow "b|'),
        ("'it's tomo|", "'", "'it's tomorrow'|"),
        ("„tomo|", "“", "„tomorrow“|"),
        ("tomo|", "“a", "tomorrow “a|"),
        ("tomo|", "'s x", "tomorrow's x|"),
        ("tomo|", "'so'", "tomorrow 'so'|"),
        ("tomo|", "(a", "tomorrow (a|"),
        ("tomo|", " :)", "tomorrow :)|"),
        ("tomo|", "a ,", "tomorrow a ,|"),
        ("tomo| then", ",", "tomorrow,| then"),
    ]:
        user.write(marked)
        user.press("Tab")
        user.type(typed)
        assert user.marked() == expected


def test_the_servers_offsets_hold_after_astral_characters(user):
    user.write("𠮷😀 tomo|rrow 😀")
    user.press("Tab")
    assert user.marked() == "𠮷😀 tomorrow |😀"


def test_undo_takes_back_one_suggestion_at_a_time(user):
    user.type("see you tomo")
    user.settle()
    user.press("Tab")
    user.settle()
    user.offered.first.click()
    for text in "see you tomorrow ", "see you tomo":
        user.press("ControlOrMeta+z")
        expect(user.field).to_have_value(text)
    user.press("ControlOrMeta+Shift+z")
    expect(user.field).to_have_value("see you tomorrow ")
    user.press("ControlOrMeta+z")
    assert user.marked() == "see you tomo|"
    assert user.field.evaluate("f => f.selectionStart === f.selectionEnd")
    user.press("ControlOrMeta+z")
    assert len(user.field.input_value()) < len("see you tomo")


@pytest.mark.parametrize("keys", ["r and more", "Backspace", "Home"])
def test_an_outdated_suggestion_is_not_taken(user, page, keys):
    user.write("see you tomo|")
    user.hold("/typed")
    (user.type if " " in keys else user.press)(keys)
    expected = user.marked()
    user.offered.first.click()
    user.press("Alt+1")
    expect(page.locator("#notice")).to_contain_text("out of date")
    user.release()
    user.settle()
    assert user.marked() == expected


@pytest.mark.parametrize(("more", "end"), [("", "tomorrow "), ("x y", "tomox y")])
def test_tab_waits_for_its_reply_unless_the_text_changes(user, more, end):
    pasted = "and so on, " * 100
    user.hold("/typed")
    user.paste(pasted + "tomo")
    user.press("Tab")
    user.press("Tab")
    user.type(more)
    user.release()
    expect(user.field).to_have_value(pasted + end)
    user.settle()
    assert user.marked() == f"{pasted}{end}|"


def test_enter_learns_the_word_that_tab_was_waiting_for(user, page):
    user.hold("/typed")
    user.type("until tomo")
    user.press("Tab")
    user.press("Enter")
    user.type("next")
    user.release()
    expect(page.locator("#lines ruby")).to_contain_text(["until", "tomorrow"])
    expect(user.field).to_have_value("next")


def test_a_slow_enter_learns_once_and_spares_the_next_line(user, page):
    user.hold("/finished")
    user.type("one line")
    user.press("Enter")
    user.press("Enter")
    user.type("the next")
    user.release()
    expect(page.locator("#learnt")).to_contain_text("line")
    user.settle()
    assert (user.marked(), page.locator("#lines p").count()) == ("the next|", 1)


@pytest.mark.parametrize(("more", "kept"), [("", "keep me|"), ("and me", "keep me\nand me|")])
def test_a_line_that_is_not_learnt_is_kept(user, page, more, kept):
    user.hold("/finished")
    user.type("keep me")
    user.press("Enter")
    user.type(more)
    user.release("abort")
    expect(user.error).to_contain_text("not learnt")
    user.settle()
    assert (user.marked(), page.locator("#lines p").count()) == (kept, 0)
    user.enter("")
    expect(user.error).to_be_empty()


def test_a_stopped_server_is_reported(user, page):
    user.write("keep me|")
    page.route("**/*", lambda route: route.abort("connectionrefused"))
    user.press("Enter")
    expect(user.error).to_contain_text(re.compile("not learnt.*stopped"))
    expect(user.field).to_have_value("keep me")
    user.settle()
    user.press("Tab")
    expect(user.field).not_to_be_focused()


def test_an_input_method_keeps_its_keys_and_a_click_ends_its_word(user, page):
    user.paste("see you ")
    user.compose("tomo")
    for key in "Enter", "Tab", "Escape":
        user.field.dispatch_event("keydown", {"key": key, "isComposing": True})
    user.settle()
    expect(user.field).to_be_focused()
    assert user.marked() == "see you tomo|"
    user.offered.first.click()
    assert user.marked() == "see you tomorrow |"
    user.compose("。")
    user.paste("。")
    expect(user.field).to_have_value("see you tomorrow。")


def test_a_paste_past_the_limit_is_kept_whole_and_reported(user, page):
    text = "😀" * 1996 + " tomo"
    page.route("**/surprise?*", lambda route: None)
    user.paste(text)
    expect(user.error).to_contain_text("2,000 characters. Remove 1 ")
    user.press("Enter")
    expect(user.field).to_have_value(text)
    user.press("Backspace")
    expect(user.error).to_be_empty()
    expect(user.offered.first).to_be_visible()


def test_suggestions_do_not_wait_for_the_surprise_of_a_long_line(user, page):
    user.hold("/surprise")
    user.paste("walk on by " * 20 + "tomo")
    expect(user.offered.first).to_have_text("tomorrow")
    assert page.locator("#line rt").count() == 0
    user.release()
    expect(page.locator("#line rt")).to_have_count(60)


def test_every_suggestion_has_a_key(user, page):
    for index in range(5):
        user.write("so th|")
        word = user.offered.nth(index).inner_text()
        expect(page.locator("#suggestions kbd").nth(index)).to_have_text(
            f"Alt+{index + 1}" if index else "Tab"
        )
        user.press(f"Alt+{index + 1}")
        assert user.marked() == f"so {word} |"


def test_the_keyboard_can_leave_the_field(user, page):
    expect(user.field).to_have_accessible_description(re.compile("Esc leaves the field"))
    for marked, key in ("|", "Tab"), ("see |", "Tab"), ("tomo|", "Escape"):
        user.field.focus()
        user.write(marked)
        user.press(key)
        expect(page.locator("#suggestions button").first).to_be_focused()
        assert user.marked() == marked
    user.press("Enter")
    expect(user.field).to_be_focused()
    assert user.marked() == "tomorrow |"


def test_learnt_words_can_be_found_and_forgotten(user, page, host):
    user.enter("Quillfeather met Quillby")
    user.type("Quillf")
    expect(user.offered.first).to_have_text("Quillfeather")
    page.locator("#find").fill("QUILL")
    expect(page.locator("#learnt bdi")).to_have_text(["Quillfeather", "Quillby"])
    page.get_by_label("Forget Quillfeather").press("Enter")
    expect(page.locator("#learnt bdi")).to_have_text(["Quillby"])
    expect(page.get_by_label("Forget Quillby")).to_be_focused()
    expect(page.locator("#suggestions")).not_to_contain_text("Quillfeather")
    assert post(host, "/learnt", "quill") == {"words": ["Quillby"], "count": 1}


@pytest.mark.parametrize("how", ["Enter", "Space", "double click"])
def test_a_held_key_or_a_double_click_forgets_one_word(user, page, host, how):
    names = [f"Vex{how[0].lower()}{each}" for each in "abc"]
    user.enter(" ".join(names))
    page.locator("#find").fill(names[0][:-1])
    expect(page.locator("#learnt bdi")).to_have_text(names)
    (button := page.get_by_label(f"Forget {names[0]}")).focus()
    box = button.bounding_box()
    page.mouse.move(box["x"] + 3, box["y"] + 3)
    for clicks in 1, 2, 3:
        if how == "double click":
            page.mouse.down(click_count=clicks), page.mouse.up(click_count=clicks)
        else:
            page.keyboard.down(how)
        page.wait_for_timeout(300)
    if how != "double click":
        page.keyboard.up(how)
    expect(page.locator("#notice")).to_have_text(f"Forgot {names[0]}.")
    page.wait_for_timeout(300)
    assert post(host, "/learnt", names[0][:-1])["words"] == names[1:]


@pytest.mark.parametrize(
    ("line", "order"), [("אחת שתיים שלוש!", [2, 1, 0]), ("say אחת שתיים now.", [0, 2, 1, 3])]
)
def test_right_to_left_words_are_in_order(user, page, line, order):
    def from_the_left(selector):
        expect(page.locator(selector)).to_have_count(len(order))
        lefts = [each.bounding_box()["x"] for each in page.locator(selector).all()]
        return sorted(range(len(lefts)), key=lefts.__getitem__)

    user.paste(line + " ")
    assert from_the_left("#line ruby") == order
    user.enter("")
    assert from_the_left("#lines ruby") == from_the_left("#lines rt") == order
    user.paste("שתי")
    expect(user.offered.first).to_contain_text("שתיים")
    for each in user.field, user.offered.first, page.locator("#learnt bdi", has_text="שתיים"):
        expect(each).to_have_css("direction", "rtl")


@pytest.mark.parametrize("size", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_the_layout_stays_still_and_a_long_line_wraps(user, page, size):
    def layout():
        return page.evaluate(
            """() => [
                ...["text", "suggestions", "surprise", "weights"].map(
                    (id) => document.getElementById(id).offsetTop),
                ...[document.documentElement, text, surprise].map(
                    (each) => each.scrollWidth - each.clientWidth),
            ]"""
        )

    page.set_viewport_size(size)
    first, long_word = layout(), "Pneumono" * 12
    assert max(first[4:]) <= 0
    user.enter(f"{long_word} is long")
    for text in "Pneumono", "qqqxz", "so it goes " * 30, "w" * 2001:
        user.write(text + "|")
        assert layout() == first


def test_taking_a_word_keeps_the_cursor_in_view(user):
    user.paste("so it goes " * 40 + "tomo")
    user.field.evaluate("f => f.scrollTop = 0")
    user.settle()
    user.press("Tab")
    assert user.field.evaluate("f => f.scrollHeight - f.scrollTop - f.clientHeight") < 20


def test_the_replies_have_their_fields(host):
    fields = {"suggestions", "letters", "words", "rest", "unscored", "sources", "experts"}
    assert post(host, "/typed", "see you tomo").keys() == fields
    line = "far, far away " * 5
    reply = post(host, "/finished", line)
    assert (reply.keys(), len(reply["words"]), reply["unscored"]) == (fields, 15, 0)
    assert "".join(w["gap"] + w["word"] for w in reply["words"]) + reply["rest"] == line + " "


@pytest.mark.parametrize("query", ["", "token=", "token=guess", "token=%C3%A9"])
def test_the_port_alone_gives_nothing(host, query):
    post(host, "/finished", "dinner with Zorvath")
    for path in (
        "/",
        "/typed",
        "/surprise",
        "/finished",
        "/learnt",
        "/forget",
        "/correct",
        "/phrases",
    ):
        status, _, body = request(host._replace(query=query), path, None if path == "/" else "Zor")
        assert (status, b"Zorvath" in body, b"token" in body) == (403, False, True)


def test_the_server_refuses_other_sites_other_files_and_long_lines(host):
    routes = dict.fromkeys(["/typed", "/surprise", "/finished", "/learnt", "/forget"], "zor")
    for path, body in (routes | {"/": None, "/demo.js": None}).items():
        for headers in {"Origin": "http://other.invalid"}, {"Host": "other.invalid"}:
            assert request(host, path, body, headers)[0] == 404
    assert request(host, "/demo.py")[0] == request(host, "/../cli.py")[0] == 404
    assert request(host, "/finished", "a" * 2001)[0] == request(host, "/forget", "a b")[0] == 400
    policy = request(host, "/")[1]["Content-Security-Policy"]
    assert re.fullmatch(r"default-src 'nonce-\w+'; connect-src 'self'; img-src data:", policy)
