"""The words of a text, with the regions and targets that its markup or its columns define."""

from dataclasses import dataclass

from stimlab.models.tokenizers.text import NO_SPACE
from stimlab.service.stimuli.regions import Region, Span


@dataclass(slots=True)
class ParsedText:
    """Words without their markup. Boundaries and spans are indices into `words`."""

    words: list[str]
    region_boundaries: tuple[int, ...] = ()
    sentence_ends: tuple[int, ...] = ()
    targets: tuple[Span, ...] = ()
    has_judgement: bool = False
    has_blank: bool = False
    column_regions: tuple[Region, ...] = ()  # set if joined columns are the regions
    column_target: Span | None = None  # the joined column that is the target

    def replace_words(self, start: int, end: int, new_words: list[str]) -> None:
        """Replace `words[start:end]`. The new words belong to the region of `words[start]`."""
        new_end = start + len(new_words)

        def shift_index(index: int) -> int:
            return index if index <= start else new_end + max(0, index - end)

        def shift_span(span: Span) -> Span:
            return shift_index(span[0]), shift_index(span[1])

        self.words[start:end] = new_words
        self.region_boundaries = tuple(map(shift_index, self.region_boundaries))
        self.sentence_ends = tuple(map(shift_index, self.sentence_ends))
        self.targets = tuple(span for span in map(shift_span, self.targets) if span[0] < span[1])
        self.column_target = self.column_target and shift_span(self.column_target)
        regions = []
        region_start = 0
        for name, size in self.column_regions:
            regions.append((name, shift_index(region_start + size) - shift_index(region_start)))
            region_start += size
        self.column_regions = tuple(region for region in regions if region[1])

    def get_characters(self) -> str:
        """Return the words without any separator, which is what `isolate_characters` indexes."""
        return "".join(self.words).replace(NO_SPACE, "")

    def isolate_characters(self, start: int, end: int) -> Span:
        """Split words so that the characters from `start` to `end` are whole words."""
        return self._split_at(start), self._split_at(end)

    def _split_at(self, offset: int) -> int:
        """Return the index of the word that starts at `offset`, after splitting one if needed."""
        for index, word in enumerate(self.words):
            if offset == 0:
                return index
            offset -= len(word.removeprefix(NO_SPACE))
            if offset < 0:
                self.replace_words(index, index + 1, [word[:offset], NO_SPACE + word[offset:]])
                return index + 1
        return len(self.words)
