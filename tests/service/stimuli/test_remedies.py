"""Every option that a message suggests reads the file as the message says."""

import pytest

from stimlab.errors import StimlabError
from stimlab.models.tokenizers.text import join_words

PLAIN_CSV = "sentence\n" + "".join(f"It ran {index} miles.\n" for index in range(6))
WORDS_CSV = "item,condition,word\n1,a,He\n1,a,ran.\n1,b,He\n1,b,sat.\n"
RESTARTS_CSV = "story,kind,pos,word\n1,a,1,He\n1,a,2,ran.\n1,b,1,He\n1,b,2,sat.\n"
FRAMES_CSV = (
    "a,b,end\nIt rained.,She opened the,door\nIt was dark.,He lit a,lamp\nOh.,I saw a,cat\n"
)

# The content, the options, the notice's code or None for an error, and for each remedy, the text
# of the last stimulus.
CASES = {
    "blank": (
        "item,sentence,answer\n1,The ___ barked.,dog\n",
        {},
        None,
        {"target=answer": "The dog barked.", "top_k=10": "The", "literal=true": "The ___ barked."},
    ),
    "empty filler": ("sentence,a\nThe ___ ate.,\n", {"target": "a"}, None, {"top_k=10": "The"}),
    "underscores": (
        PLAIN_CSV + "The_boy ran.\n",
        {},
        None,
        {"marks=underscore": "The boy ran.", "literal=true": "The_boy ran."},
    ),
    "brackets beside other marks": (
        "sentence\nThe_boy *ate* 1/2 [cake]\nThe_dog *ate* the_[bone]\n",
        {},
        None,
        {"literal=true": "The dog ate the [bone]"},
    ),
    "alternatives": (
        "sentence\nI saw | (a|an) owl\n",
        {},
        None,
        {"literal=true": "I saw (a|an) owl"},
    ),
    "one slash each": (
        "sentence\nThe key is/are here.\nThe dog was/were here.\n",
        {},
        None,
        {"marks=slash": "The dog was were here.", "marks=target": "The dog was/were here."},
    ),
    "slashes between forms": (
        "sentence\nThe key/keys is/are here.\n",
        {},
        None,
        {"marks=slash": "The key keys is are here.", "marks=target": "The key/keys is/are here."},
    ),
    "one detached asterisk each": (
        "sentence\nIt * sat.\nThe boy * ran.\n",
        {},
        None,
        {"marks=star": "The boy ran.", "marks=none": "The boy * ran."},
    ),
    "condition with an unusual name": (
        "story,kind,word\n1,a,The\n1,a,boy\n1,a,ran.\n1,b,The\n1,b,boy\n1,b,sat.\n",
        {"group": "story"},
        "group_changes",
        {"group=story+kind": "The boy sat."},
    ),
    "one row of slashes": (
        PLAIN_CSV + "The/boy/ran/home.\n",
        {},
        None,
        {"marks=slash": "The boy ran home.", "marks=target": "The/boy/ran/home."},
    ),
    "rare slash": (PLAIN_CSV + "The boy/ran.\n", {}, "slashes", {"marks=slash": "The boy ran."}),
    "unclosed asterisk": ("sentence\nThe *boy ran.\n", {}, None, {"marks=none": "The *boy ran."}),
    "detached asterisks": (
        "sentence\nThe boy * ran * home.\n",
        {},
        None,
        {"marks=star": "The boy ran home.", "marks=none": "The boy * ran * home."},
    ),
    "unspaced asterisk": (
        "sentence\n他喝*咖啡。\n",
        {},
        None,
        {"marks=star": "他喝咖啡。", "marks=none": "他喝*咖啡。"},
    ),
    "three columns": (
        "a,b,c\nIt rained.,We ran.,They sat.\n",
        {},
        None,
        {
            "text=a": "It rained.",
            "text=b": "We ran.",
            "text=c": "They sat.",
            "text=a,b,c": "They sat.",
            "text=a+b+c": "It rained. We ran. They sat.",
        },
    ),
    "questions and file names": (
        "a,b,check,image\nIt rained.,We ran.,Did it rain?,my images/a b.png\n",
        {},
        None,
        {
            "text=a": "It rained.",
            "text=b": "We ran.",
            "text=check": "Did it rain?",
            "text=a,b": "We ran.",
            "text=a+b": "It rained. We ran.",
        },
    ),
    "labels called sentence": (
        "critical,sentence\nThe boy ran.,1a\nThe boy sat.,1b\n",
        {},
        None,
        {"text=critical": "The boy sat.", "text=sentence": "1b"},
    ),
    "other text": (
        "sentence,other\nThe boy ran.,The dog sat down.\n",
        {},
        "other_text",
        {"text=other": "The dog sat down."},
    ),
    "joined beginnings": (
        FRAMES_CSV,
        {"text": "a+b"},
        "beginnings",
        {"text=a+b+end": "Oh. I saw a cat"},
    ),
    "stacked beginnings": (
        "a,b,target\nI saw the,I ate the,cake\nI met a,I fed a,dog\nI had a,I lit a,lamp\n",
        {"text": "a,b"},
        "beginnings",
        {"text=a+target,b+target": "I lit a lamp"},
    ),
    "next word": (
        "sentence,word\nThe farmer opened,it\nShe never,sleeps\nThe dog slowly,turned\n",
        {},
        "beginnings",
        {"text=sentence+word": "The dog slowly turned"},
    ),
    "target that follows the text": (
        "sentence,noun\nShe opened the,door\n",
        {"target": "noun"},
        None,
        {"text=sentence+noun": "She opened the door"},
    ),
    "position base": (
        "sentence,at\nThe boy ran.,0\n",
        {"target_position": "at"},
        None,
        {"position_base=0": "The boy ran."},
    ),
    "two target options": (
        "sentence,noun\nThe boy ran.,boy\n",
        {"target": "noun", "target_word": "last"},
        None,
        {"target=": "The boy ran.", "target_word=": "The boy ran."},
    ),
    "single words": (WORDS_CSV, {}, "single_words", {"group=condition": "He sat."}),
    "single words of one text": (
        "word,rt\nHe,1\nran,2\nhome.,3\n",
        {},
        "single_words",
        {"group=all": "He ran home."},
    ),
    "repeated sentence": (
        "sentence,word\nHe ran home.,He\nHe ran home.,ran\nHe ran home.,home.\n",
        {"text": "sentence"},
        "word_rows",
        {"group=sentence text=word": "He ran home."},
    ),
    "one text of two conditions": (
        WORDS_CSV,
        {"group": "all"},
        "group_changes",
        {"group=condition": "He sat."},
    ),
    "restarting numbers": (
        RESTARTS_CSV,
        {"group": "story"},
        "repeated_word_numbers",
        {"group=story+kind": "He sat."},
    ),
    "rows out of order": (
        "story,zone,word\n1,2.0,ran.\n1,1.0,He\n",
        {"group": "story"},
        None,
        {"order=zone": "He ran."},
    ),
    "interrupted group": (
        "list,story,word\na,1,He\na,1,ran.\na,2,It\na,2,sat.\nb,1,We\nb,1,ate.\n",
        {"group": "story"},
        None,
        {"group=story+list": "We ate."},
    ),
    "unknown word column": (
        "story,wort\n1,Er\n1,lief.\n",
        {"group": "story"},
        None,
        {"text=wort": "Er lief."},
    ),
    "encoding": (
        "sentence\nThe café is open.\n".encode("cp1252"),
        {},
        "encoding",
        {"encoding=mac-roman": "The cafÈ is open."},
    ),
}


@pytest.mark.parametrize(("content", "options", "code", "expected"), CASES.values(), ids=CASES)
def test_each_remedy_reads_the_file(read, read_notices, content, options, code, expected):
    if code:
        problem = read_notices(content, **options)[code]
    else:
        with pytest.raises(StimlabError) as exception_info:
            read(content, **options)
        problem = exception_info.value
    actual = {}
    for remedy in problem.remedies:
        assert str(remedy) in problem.message
        file = read(content, **(options | remedy.options)).file
        actual[str(remedy)] = join_words(file.stimuli[-1].words)
    assert actual == expected
