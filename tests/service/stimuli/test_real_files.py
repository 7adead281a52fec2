"""Stimulus files from many labs, as published. Each is read with at most two options."""

import pytest

from tests.paths import EXTERNAL_DATA, needs_external_data

pytestmark = needs_external_data
STIMULI_DIRECTORY = EXTERNAL_DATA / "stimuli"
ENDING_COLUMNS = "expected", "within_category", "between_category"
FUTRELL_TEXT_OPTION = ",".join(
    f"Start+{noun} noun+{that}verb+by-phrase+main verb+End"
    for noun in ("Animate", "Inanimate")
    for that in ("", "that-was+")
)

# Glob pattern, options, stimulus count, and an excerpt of the first stimulus that spans a likely
# parsing error, such as a delimiter, a region boundary or a non-ASCII character.
FILE_CASES = [
    ("as-saved/jmichaelov*", {}, 216, "later, she heard a terrible crash"),
    ("as-saved/UiL*", {"text": "segments", "item": "id"}, 90, "savait pas la vitesse moyenne"),
    ("as-saved/sashullel*", {}, 88, "мужчина, измученный тяжелой болезнью, протянул ноги, не"),
    ("as-saved/BoHristova*", {"item": "TokenSet"}, 9, "vergessen, dass ich"),
    ("as-saved/Kuadan*", {}, 36, "Peter grüßt"),
    ("as-saved/caurn*", {"text": "Sentence+Target+Completion"}, 480, "stapelte, die Axt und"),
    ("as-saved/msiehu*", {"item": "itemnum"}, 12, "Al joven le"),
    ("as-saved/keyue*", {}, 56, "中国 古代"),
    (
        "as-saved/aetting*",
        {"text": ",".join(f"context_s1+context_s2+{ending}" for ending in ENDING_COLUMNS)},
        102,
        "glee. She was getting to be really good at chess",
    ),
    (
        "as-saved/skeptikantin*",
        {"text": "CARRIER+SENTENCE1,CARRIER+SENTENCE2"},
        456,
        "don’t buy groceries in the morning, you must do",
    ),
    (
        "as-saved/jennhu*",
        {"text": "sentence_grammatical,sentence_ungrammatical", "item": "phenomenon+test_item"},
        170,  # and 10 cells are empty
        "doubted himself",
    ),
    ("as-saved/grushaprasad*", {"item": "Type"}, 1280, "The teenagers swore"),
    ("as-saved/J2hwz*", {}, 128, "said: \"Mary, you're speaking too loudly"),
    ("as-saved/samsam*", {"item": "set_id"}, 276, "While the secretary"),
    (
        "as-saved/Futrell*",
        {"text": FUTRELL_TEXT_OPTION},
        120,
        "The defendant examined by the lawyer",
    ),
    ("as-saved/forrestdavis*", {}, 62, "brochure. And then,"),
    ("state-change/StateChange*", {}, 198, "the artist will"),
    ("state-change/state_change_long.csv", {}, 198, "the artist will"),
    ("state-change/The_boy*", {"text": "1,2"}, 200, "will adopt the dog"),
    ("state-change/header.xlsx", {}, 200, "will adopt the dog"),
    ("state-change/single_column.xlsx", {}, 200, "will adopt the dog"),
    ("state-change/multi_sent*", {}, 62, "brochure. And then,"),
    ("state-change/RSA_Analysis.xlsx", {}, 4, "onion. and then,"),
    ("state-change/RSA_Analysis_2.xlsx", {}, 68, "serve the millionaire"),
    ("state-change/Adapt.xlsx", {"text": "LOW,HIGH"}, 68, "serve the millionaire"),
    ("state-change/Book1.xlsx", {"text": "LOW,HIGH"}, 68, "serve the millionaire"),
    ("sap/items_filler*", {}, 39, "There are now"),
    ("sap/items_Agreement*", {}, 36, "changes, the schedules"),
    ("sap/items_Attachment*", {}, 72, "lobby, Clyde"),
    ("sap/items_Relative*", {"target_position": "targetPosition"}, 48, "The bus driver"),
    ("sap/items_ClassicGP.csv", {"text": "ambiguous,unambiguous"}, 144, "showed the file"),
    ("sap/items_ClassicGP.pivot.csv", {}, 144, "showed the file"),
    ("sap/Items for*", {"sheet": "NPSNPZMVRR", "text": "4,ambiguous"}, 144, "showed that the"),
    ("sap/Items for*", {"sheet": "agreement subset"}, 36, "changes, the schedules"),
    ("sap/*/items_filler*", {"group": "Sentence"}, 39, "There are now"),
    ("sap/*/items_ClassicGP*", {"group": "Sentence"}, 144, "showed the file"),
]


@pytest.mark.parametrize(("pattern", "options", "expected_count", "excerpt"), FILE_CASES)
def test_published_file_has_expected_stimulus_count_and_text(
    read_texts, pattern, options, expected_count, excerpt
):
    paths = list(STIMULI_DIRECTORY.glob(pattern))
    assert paths
    for path in paths:
        texts = read_texts(path.read_bytes(), path.name, **options)
        assert len(list(filter(None, texts))) == expected_count
        assert excerpt in texts[0]
        assert not set("*/#<>") & set(texts[0])


@pytest.mark.parametrize(
    ("pattern", "expected_count"),
    [("Referential/*[Pd]", 16), ("Temporal/[A-Z]*", 16), ("Definite/[DINO]*", 20)],
)
def test_headerless_file_has_one_stimulus_per_line(read_texts, pattern, expected_count):
    paths = list((STIMULI_DIRECTORY / "garden-path").glob(pattern))
    assert paths
    for path in paths:
        expected = [" ".join(line.split()) for line in path.read_text().strip().splitlines()]
        assert len(expected) == expected_count
        assert read_texts(path.read_bytes(), path.name) == expected


def test_header_in_a_comment_names_semicolon_delimited_columns(read, read_regions):
    (path,) = STIMULI_DIRECTORY.glob("as-saved/sashullel*")
    table = read(path.read_bytes(), path.name).file.table
    assert table.columns == ["sent", "question", "answer", "sent_type", "idiom_id", "group"]
    assert read_regions(path.read_bytes(), path.name)[0] == {
        "1": "Пожилой мужчина,",
        "2": "измученный тяжелой болезнью,",
        "3": "протянул ноги,",
        "4": "не дождавшись реанимации",
        "5": "одним вечером.",
    }


def test_both_versions_of_a_sap_item_have_the_same_target(read_regions):
    stimuli = read_regions(
        (STIMULI_DIRECTORY / "sap/items_ClassicGP.csv").read_bytes(),
        text="ambiguous,unambiguous",
        target_position="disambPositionAmb,disambPositionUnamb",
    )
    targets = [stimulus["target"] for stimulus in stimuli]
    assert targets[0] == "deserved"
    assert targets[::2] == targets[1::2]


def test_sentence_column_with_only_the_context_produces_a_warning(read_notices):
    content = (STIMULI_DIRECTORY / "as-saved/caurnhammer__stimuli.csv").read_bytes()
    assert "text=Sentence+Target" in read_notices(content)["beginnings"].message
