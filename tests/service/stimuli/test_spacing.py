"""Marks, joined columns and grouped rows leave the text that the model reads unchanged."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stimlab.models.tokenizers.text import NO_SPACE, join_words

UNSPACED_TEXTS = [
    "老师昨天买了3本书，很贵。",
    "他用iPhone打电话。",
    "私は毎朝コーヒーを飲みます。",
    "เขาทำงานที่บ้าน",
    "ລາວເຮັດວຽກ",
    "គាត់ធ្វើការ",
    "သူအလုပ်လုပ်သည်",
    "ཁོས་ལས་ཀ་བྱེད།",
]
SPACED_CASES = [
    ("ran|.", "ran."),
    ('"|Hello|,|"|she said|.', '"Hello," she said.'),
    ('He said|"|go|"|and left', 'He said "go" and left'),
    ("He said|'|go|'|and left", "He said 'go' and left"),
    ("Er sagte|„|geh|“|und ging", "Er sagte „geh“ und ging"),
    ("the boys|'|dog", "the boys' dog"),
    ("the boys'|dog", "the boys' dog"),
    ("the boy|'s|dog|did|n't|run", "the boy's dog didn't run"),
    ("hij werkt|'s|avonds", "hij werkt 's avonds"),
    ("a|well-|known|(|old|)|song", "a well-known (old) song"),
    ("Ein-|und|Ausgang", "Ein- und Ausgang"),
    ("vede|l'|uomo", "vede l'uomo"),
    ("It cost|$|5|or|.5|%", "It cost $5 or .5%"),
    ("He ran.|Then|-|he sat", "He ran. Then - he sat"),
    ("هل قرأ|؟", "هل قرأ؟"),
    ("He said|你好|to me", "He said 你好 to me"),
    ("그는|책을|읽었다|.", "그는 책을 읽었다."),
]


def build_csv(*rows):
    output = io.StringIO()
    csv.writer(output).writerows(rows)
    return output.getvalue()


def build_layouts(segments):
    """Return the content and the options of each way to write `segments`."""
    names = [f"part{index}" for index in range(len(segments))]
    word_rows = [[1, segment] for segment in segments]
    return [
        (build_csv(["id", "sentence"], [1, "|".join(segments)]), {}),
        (build_csv(names, segments), {"text": "+".join(names), "header": True}),
        (build_csv(["story", "word"], *word_rows), {"group": "story"}),
    ]


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(text=st.sampled_from(UNSPACED_TEXTS), data=st.data())
def test_unspaced_text_can_be_split_anywhere(read, read_texts, text, data):
    offsets = st.sets(st.integers(1, len(text) - 1), min_size=2, max_size=2)
    start, end = sorted(data.draw(offsets))
    before, target, after = segments = [text[:start], text[start:end], text[end:]]
    for template in "{}*{}*{}", "{}|*{}*|{}":
        (stimulus,) = read(build_csv(["sentence"], [template.format(*segments)])).file.stimuli
        assert stimulus.words == [before, NO_SPACE + target, NO_SPACE + after]
        assert stimulus.target == (1, 2)
    if "iPhone" not in "|".join(segments) and "iPhone" in text:
        return  # two cells, or two spaced parts, of Latin letters are two words
    for content, options in build_layouts(segments):
        assert read_texts(content, **options) == [text]
    assert read_texts(build_csv(["sentence"], [" | ".join(segments)])) == [text]


@pytest.mark.parametrize(("marked", "expected"), SPACED_CASES)
def test_punctuation_stays_attached_across_a_boundary(read_texts, marked, expected):
    segments = marked.replace("ran.|Then", "ran|.|Then").split("|")
    for content, options in build_layouts(segments):
        (text,) = read_texts(content, **options)
        assert text.replace("\xa0", " ") == expected


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("He ran | .", "He ran ."),
        ("老师/ 昨天/ 买了", "老师昨天买了"),
        ("老师*昨天*买了*一本书。", "老师昨天买了一本书。"),
        ("老师｜昨天｜买了", "老师昨天买了"),
        ("中国 古代 | 有钱人", "中国 古代 有钱人"),
        ("他喝 *咖啡* 了", "他喝 咖啡 了"),
        ("我很喜欢 | New | York | 的书", "我很喜欢New York的书"),
        ("เขา|ทำงาน |แล้ว", "เขาทำงาน แล้ว"),
        ("他喝<br>咖啡。<eos>她喝茶。", "他喝咖啡。她喝茶。"),
        ("他说3*4是*十二*。", "他说3*4是十二。"),
        ("a well-*known* song", "a well-known song"),
        ("He *ran*—and fell", "He ran—and fell"),
        ("He ran*.*", "He ran."),
        ("می\u200cخواهم *کتاب*", "می\u200cخواهم کتاب"),
    ],
)
def test_only_typed_word_spaces_remain(read_texts, marked, expected):
    assert read_texts(build_csv(["sentence"], [marked])) == [expected]


def test_joined_cells_of_segmented_chinese_are_spaced(read_texts):
    assert read_texts("a,b\n中国 古代,有钱人\n", text="a+b") == ["中国 古代 有钱人"]


def test_baseline_is_the_unmarked_text(read):
    (stimulus,) = read("sentence,baseline\n他喝咖啡。,一杯|咖啡\n").file.stimuli
    assert (join_words(stimulus.words), stimulus.baselines) == ("他喝咖啡。", ["一杯咖啡"])
