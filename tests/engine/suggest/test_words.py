"""Words in many scripts: where they start and end, their capitals, and the keys that find them."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foreword import Predictor
from foreword.engine.suggest.words import PIECE, Cursor, is_unspaced
from tests.support import needs_trigram

WALES = "\U0001f3f4" + "".join(chr(0xE0000 + ord(each)) for each in "gbwls") + "\U000e007f"


def taken(predictor, text, k=3):
    return [text[: each.start] + each.text for each in predictor.suggest(text, k)]


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("don't re-do it, ok?", "don't re-do it , ok ?"),
        ("'quoted' _this_ note:that end.Next", "' quoted ' _ this _ note:that end . Next"),
        ("mail a.b+c@d.org, @e_f or #g.", "mail a.b+c@d.org , @e_f or #g ."),
        ("C++, F#, R&D and a+b", "C++ , F# , R&D and a+b"),
        ("1,000 or 1,2,3", "1,000 or 1 , 2 , 3"),
        ("ok :-) (see 8) <3", "ok :-) ( see 8 ) <3"),
        ('paral·lel צה"ל CO₂ می\u200cروم', 'paral·lel צה"ל CO₂ می\u200cروم'),
        (f"私はABC น้ำ{WALES}", f"私 は ABC น้ำ {WALES}"),
    ],
)
def test_boundaries(text, pieces):
    assert PIECE.findall(text) == pieces.split()


@pytest.mark.parametrize(
    ("lines", "typed", "wanted"),
    [
        ("la mia amica canta", "parlo dell'ami", "parlo dell'amica"),
        ("un hôpital neuf", "vers l\u2019hop", "vers l\u2019hôpital"),
        ("il voit l'éléphant", "un élé", "un éléphant"),
        ("il boit l'eau\nun enfant dort", "voici l'en", "voici l'enfant"),
        ("nice weather", "ok.weath", "ok.weather"),
        ("use load_settings here", "call load_", "call load_settings"),
        ("ask jo.king@example.com", "to jo.", "to jo.king@example.com"),
        ("hi @sea_lion", "hi @", "hi @sea_lion"),
        ("bu ırmak derin", "Ir", "Irmak"),
        ("bu ırmak ince", "Tamam. İn", "Tamam. İnce"),
        ("yarın bilgisayar al", "YARIN BIL", "YARIN BİLGİSAYAR"),
        ("biz İzmir yolunda", "ben iz", "ben İzmir"),
        ("το τσάι και η θάλασσα", "ΤΟ ΤΣ", "ΤΟ ΤΣΑΪ"),
        ("το τσάι και η θάλασσα", "ΘΑΛ", "ΘΑΛΑΣΣΑ"),
        ("ο κόσμος γελά", "ο κοσ", "ο κόσμος"),
        ("die Buße naht\ndie Busse fahren\ndie Busse stehen", "die Buß", "die Buße"),
        ("wir leben hier\nsie leben gut\nein Leben lang", "so ein leb", "so ein Leben"),
        ("wir leben hier\nein Leben lang\nmein Leben", "und wir leb", "und wir leben"),
        ("een ijsje graag", "IJs", "IJsje"),
        ("two URLs here", "the UR", "the URLs"),
        ("Obst, z.B. kleine Äpfel", "Obst, z.B. ", "Obst, z.B. kleine"),
        ("Pens etc. are here", "Pens etc. ", "Pens etc. are"),
        ("가방 주세요", "갑", "가방"),
        ("과일 주세요", "고", "과일"),
        ("닭고기 주세요", "달", "닭고기"),
        ("ສະບາຍດີ", "ສະບາຍດ", "ສະບາຍດີ"),
        ("မင်္ဂလာပါ", "မင", "မင်္ဂ"),
        ("i København nu", "i Koben", "i København"),
        ("con đường dài", "con duon", "con đường"),
        ("tiếng Việt hay", "tiếng Viê", "tiếng Việt"),
        ("من می\u200cروم", "من میر", "من می\u200cروم"),
        ("это ёлка", "это ел", "это ёлка"),
        ("ein Käfer\nein Kaffee\nein Kaffee", "ein Kä", "ein Käfer"),
        ("so " + "Donaudampfschiff" * 3, "so " + "Donaudampfschiff" * 2 + "Do", None),
        ("ich gehe nicht heute abend", "ich gehe ni", "ich gehe nicht"),
        ("we recieve it", "you rec", "you receive"),
        ("", "thanks alot", "thanks a lot"),
        ("", "on thefirs", "on the first"),
        pytest.param("", "my freind", "my friend", marks=needs_trigram),
    ],
)
def test_the_best_suggestion(typist, lines, typed, wanted):
    for _ in range(1 if "recieve" in lines or "nicht" in lines else 3):
        typist.learn(lines)
    assert taken(typist, typed)[:1] == [wanted or lines]


@needs_trigram
def test_an_ending_is_not_taken_for_a_word(typist):
    assert {"I don't"} <= set(taken(typist, "I don'", 9)) <= {"I don't", "I don's", "I don'ts"}
    assert taken(typist, "Zorblat's") == []


def test_a_word_of_an_unspaced_script_can_be_added_and_blocked(typist):
    typist.add_words(["量子计算"])
    assert (taken(typist, "量子")[0], typist.words()) == ("量子计算", ["量子计算"])
    typist.block("量子计")
    assert "量子计" not in str(taken(typist, "量子", 50))
    assert "再计" in taken(typist, "再", 1000)


ALPHABETS = [
    "abcdeéèœçß",
    "ıişğüakl",
    "łóążńoz",
    "αβόςσύϊ",
    "абвёйї",
    ["שָׁ", "ל", "וֹ", "ם", "צ׳"],
    ["مَ", "ر", "أ", "بً", "ا"],
    ["कि", "ता", "ब", "स्त्री", "ज़"],
    ["க", "கொ", "ழ்", "மி"],
    "가감사합닭과",
    "აბგდ",
    "աբգև",
    "ሀለሐ",
    ["e\u0301", "a", "o\u0308", "t"],
    "私は猫がカナー",
    ["ส", "วั", "ดี", "น้ำ", "ด"],
    ["សួ", "ស្តី", "ក"],
]
GLUE = [
    " ",
    " ",
    " ",
    ", ",
    "-",
    "'",
    "_",
    " (",
    ") ",
    " 👩🏽‍💻 ",
    f" {WALES} ",
    "\u00a0",
    " «",
    "/",
]


@st.composite
def lines(draw):
    alphabet = draw(st.sampled_from(ALPHABETS))
    word = st.lists(st.sampled_from(alphabet), min_size=1, max_size=5).map("".join)
    pairs = st.lists(st.tuples(word, st.sampled_from(GLUE)), min_size=1, max_size=6)
    return "so " + "".join(map("".join, draw(pairs)))


@settings(max_examples=120)
@given(lines(), st.integers(3, 60))
def test_a_suggestion_changes_only_the_word_in_hand_and_is_spelt_as_learnt(english, line, cut):
    typed = line[: 3 + cut % (len(line) - 2)]
    with Predictor.open(english, profile="scripts", starter=False) as predictor:
        predictor.delete_profile()
        predictor.learn(line)
        found = predictor.suggest(typed, 20)
    # Whatever is replaced is letters, marks, and the symbols that join them.
    for each in found:
        replaced = typed[each.start :]
        assert each.end == len(typed)
        assert all(unicodedata.category(c)[0] in "LM" or c in "-'_׳/" for c in replaced)
        head = typed[: len(Cursor.after(typed).last_part().before)]
        assert (typed[: each.start] + each.text).startswith(head) or is_unspaced(replaced)
        if is_unspaced(replaced):
            assert each.text.startswith(replaced)
        last = each.text.removeprefix(head[each.start :])
        assert all(word in line for word in last.split(" ")), each
    # The word that was being typed is among them.
    for piece in PIECE.finditer(line):
        if piece.start() < len(typed) < piece.end() and piece[0][0].isalpha():
            assert line[: piece.end()] in [typed[: each.start] + each.text for each in found]
