"""Finds the figures of evaluations in a log, whatever dialect its steps are in."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_fluxperf.metrics.parsing.fields import NUMBER_TEXT, loose_fields, number
from pytest_fluxperf.metrics.parsing.figure_names import figure_name, is_a_usual_figure, names_a_figure
from pytest_fluxperf.metrics.parsing.lines import Block


class Figure(NamedTuple):
    end: int
    """The position in the text at which its line ends."""
    name: str
    value: float | None
    may_be_a_setting: bool = False
    """Whether only its key says that it is a figure. A list of settings may have such a key too."""


class _Form(NamedTuple):
    clue: str
    pattern: str
    """Its groups are figures, except that the group `fields` has `key: value` fields."""
    prefix: str = ""


_N = NUMBER_TEXT
_TOP = rf"(?:Acc|Prec)@1:? +(?P<acc_at_1>{_N})(?:[^@\n]{{0,30}}(?:Acc|Prec)@5:? +(?P<acc_at_5>{_N}))?"
# timm's last line of an evaluation has the means in brackets.
_TOP_MEANS = rf"\[ *(\d+)/\1\].*Acc@1: *\S+ \( *(?P<acc_at_1>{_N})\) +Acc@5: *\S+ \( *(?P<acc_at_5>{_N})\)"
_COCO = r"Average Precision +\(AP\) @\[ IoU={} *\| area= +all \| maxDets= *\d+ \] = (?P<{}>\S+)"
_BOXES, _MASKS = (
    "".join(rf" +(?P<{name}>{_N})" for name in (f"{kind}_precision", f"{kind}_recall", f"{of}map50", f"{of}map50_95"))
    for kind, of in (("box", ""), ("mask", "mask_"))
)
_FORMS = (
    _Form("@1", rf"(?:\*|Test:) +{_TOP}"),
    _Form("@1", rf"Test: EMA {_TOP}", "ema_"),
    _Form("@1", rf"Test: {_TOP_MEANS}"),
    _Form("@1", rf"Test \(EMA\): {_TOP_MEANS}", "ema_"),
    _Form("(AP) @[", _COCO.format("0.50:0.95", "map")),
    _Form("(AP) @[", _COCO.format("0.50", "map50")),
    _Form("(AP) @[", _COCO.format("0.75", "map75")),
    _Form("  all  ", rf"  all +[\d.e+]+ +[\d.e+]+{_BOXES}(?:{_MASKS})? *$"),
    _Form("  all  ", rf"  all +(?P<top1_acc>{_N}) +(?P<top5_acc>{_N}) *$"),
    _Form("(val)", r"(?:Epoch|Iter)\(val\) +(?:\[\d+\])?\[ *(\d+)/\1\](?P<fields>.*)"),
    _Form("(val)", r"Epoch\(val\) \[\d+\]\[\d+\](?P<fields>.*)"),
    _Form("[EVAL] #Images", r"\[EVAL\] #Images[:=] ?\d+(?P<fields>.*)", "eval_"),
    _Form("][Avg]", r"\[Eval\]\[Epoch \d+\]\[Avg\](?P<fields>.*)", "eval_"),
    _Form("cur metric", r"cur metric,(?P<fields>.*)", "eval_"),
    _Form("' subset |", r"valid on '\w+' subset \|(?P<fields>.*)", "valid_"),
    _Form("result: ", r"(?:Eval result: epoch \d+, metrics|\bresult): \{(?P<fields>[^}]*)", "eval_"),
    _Form("Metrics: {", r"Metrics: \{(?P<fields>[^}]*)", "eval_"),
    _Form("{'Accuracy'", r"^\s*\{(?P<fields>'Accuracy': [^}]*)", "eval_"),
    _Form("{'acc'", r"^\s*\{(?P<fields>'acc': [^}]*)", "eval_"),
    _Form("loss value: ", r"validation loss at (?:(?!test)[^|])*\| lm loss value: (?P<val_loss>\S+)"),
    _Form("Final Train", r"Final Train(?:ing)? Accuracy[\w ]{0,20}?[:=](?P<final_train_accuracy>.*)"),
)
# A key with one of these prefixes is a figure in any line, as in `val_loss=0.3`, `'eval_f1': 0.9` or `val loss 2.99`.
# It must not be part of a checkpoint's name, or the best value so far.
_NAME = r"(?:[_/-][\w./@-]{1,100}| \w{1,20})"
_VALUE = rf"['\"]?(?: *[:=│] *| +)['\"]?((?:[a-z][\w.]{{0,20}}\()?{_N})(?=[\s,;|'\"%)\]}}]|\.\s)"
_KEYS = {
    word: rf"({word}(?<![\w/.=-]{word})(?<![Bb]est {word}){ending}{_NAME}){_VALUE}"
    for stem, ending in (("val", "(?:id|idation)?"), ("eval", "(?:uation)?"), ("test", ""))
    for word in (stem, stem.title())
}
_COPYPASTE = "copypaste: "
_CLUES = tuple(dict.fromkeys((*_KEYS, *(form.clue for form in _FORMS), _COPYPASTE)))
_ENCODED_CLUES = [(clue, clue.encode()) for clue in _CLUES]


class FigureFinder:
    def __init__(self, gated: Sequence[str]) -> None:
        self._gated = set(map(figure_name, gated))
        self._task, self._header = "", list[str]()
        """What the lines of detectron2's table have said so far."""

    def clues_in(self, block: Block) -> list[str]:
        """Return the clues of the figures that a block may have. This check is quick."""
        return [clue for clue, encoded in _ENCODED_CLUES if block.has(encoded)]

    def figures(self, text: str, clues: Sequence[str]) -> list[Figure]:
        """Return the figures in whole lines, in their order. One that a bar repeats comes only first and last."""
        found = [figure for clue in clues if clue in _KEYS for figure in self._by_key(text, _KEYS[clue])]
        for form in _FORMS:
            for end, line in _lines_with(text, form.clue) if form.clue in clues else ():
                if match := re.search(form.pattern, line):
                    found += (Figure(end, form.prefix + name, value) for name, value in self._named(match))
        for end, line in _lines_with(text, _COPYPASTE) if _COPYPASTE in clues else ():
            found += (Figure(end, name, value) for name, value in self._in_table(line.partition(_COPYPASTE)[2]))
        return sorted(found, key=lambda figure: figure.end)

    def _by_key(self, text: str, pattern: str) -> Iterator[Figure]:
        changes: list[re.Match[str]] = []
        latest: dict[str, re.Match[str]] = {}
        for match in re.finditer(pattern, text):
            key, value = match.groups()
            if key not in latest or latest[key][2] != value:
                changes.append(match)
            latest[key] = match
        for match in sorted({*changes, *latest.values()}, key=re.Match.start):
            name, end = figure_name(match[1]), text.find("\n", match.end()) + 1
            line = _line_before(text, end)
            is_figure = names_a_figure(name) and (self._is_known(name) or "eval_runtime" in line)
            # wandb repeats the figures under other names, but only where it is turned on.
            if is_figure and not line.startswith("wandb:"):
                yield Figure(end, name, number(match[2]), may_be_a_setting=True)

    def _named(self, match: re.Match[str]) -> Iterator[tuple[str, float | None]]:
        for name, text in match.groupdict().items():
            if name == "fields":
                fields = ((figure_name(key), number(value)) for key, value in loose_fields(text).items())
                yield from ((key, value) for key, value in fields if self._is_known(key) and "best" not in key)
            elif text is not None:
                yield name.replace("_at_", "@"), number(text)

    def _in_table(self, text: str) -> Iterator[tuple[str, float | None]]:
        """Read a line of detectron2's table: the task, the names of its figures, or their values."""
        cells = text.strip().split(",")
        if text.startswith("Task: "):
            self._task, self._header = text.removeprefix("Task: "), []
        elif not self._header:
            self._header = cells
        else:
            names = (figure_name(f"{self._task} {name}") for name in self._header)
            yield from zip(names, map(number, cells), strict=False)

    def _is_known(self, name: str) -> bool:
        return name in self._gated or is_a_usual_figure(name)


def _lines_with(text: str, clue: str) -> Iterator[tuple[int, str]]:
    """Yield each line that has the clue, with the position at which it ends."""
    end = 0
    while (position := text.find(clue, end)) >= 0:
        end = text.index("\n", position) + 1
        yield end, _line_before(text, end)


def _line_before(text: str, end: int) -> str:
    return text[text.rfind("\n", 0, end - 1) + 1 : end - 1]
