"""Writes the smoke cases' data files, and trains a tokenizer on them: `python -m <this module> FOLDER`."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

_SPECIAL = {"pad_token": "[PAD]", "eos_token": "[EOS]", "unk_token": "[UNK]"}
_VOCABULARY = 320


@dataclass(frozen=True)
class Topic:
    facts: str
    """Pairs of `subject=value`."""
    question: str
    answer: str

    def rows(self, asked: str, answered: str = "{}") -> Iterator[dict[str, str]]:
        """Yield a row for each fact. The rejected response has the next subject's value, so it is wrong."""
        facts = [fact.split("=") for fact in self.facts.split()]
        for (subject, value), (_, wrong) in zip(facts, facts[1:] + facts[:1], strict=True):
            right = answered.format(self.answer.format(subject, value))
            rejected = answered.format(self.answer.format(subject, wrong))
            prompt = asked.format(self.question.format(subject))
            yield {"prompt": prompt, "response": right, "chosen": right, "rejected": rejected}


# The answers differ in length, so that every batch has padding.
_CHINESE = (
    Topic(
        "四川=成都 广东=广州 浙江=杭州 湖北=武汉 云南=昆明 陕西=西安 江苏=南京 福建=福州",
        "{}的省会是哪座城市",
        "{}的省会是{}，欢迎你有空去看一看。",
    ),
    Topic(
        "熊猫=竹子 兔子=青草 松鼠=坚果 蜜蜂=花蜜 青蛙=昆虫 海豚=小鱼 春蚕=桑叶 猴子=水果", "{}爱吃什么", "{}爱吃{}。"
    ),
    Topic("大=小 高=低 快=慢 冷=热 长=短 轻=重 远=近 早=晚", "“{}”的反义词是什么", "是“{1}”。"),
    Topic(
        "香蕉=黄 草莓=红 茄子=紫 菠菜=绿 雪花=白 煤炭=黑 晴空=蓝 橘子=橙",
        "{}是什么颜色的",
        "一般来说，{}是{}色的，不过，光线不同，看起来也会不同。",
    ),
)
_WORDINGS = (
    "{}？",
    "请问，{}？",
    "你知道{}吗？",
    "告诉我，{}。",
    "我想知道{}。",
    "你好，{}？",
    "{}呢？",
    "请告诉我{}。",
)
_HELD_OUT_WORDINGS = {"validation": "你好，请问{}？", "test": "请问，你知道{}吗？"}
_POLITE = "好的，{}谢谢！"
# t5-small's tokenizer has no Chinese.
_ENGLISH = (
    Topic(
        "France=Paris Italy=Rome Spain=Madrid Japan=Tokyo Egypt=Cairo Peru=Lima Norway=Oslo Greece=Athens",
        "what is the capital of {}",
        "The capital of {} is {}.",
    ),
    Topic("big=small high=low fast=slow cold=hot long=short far=near", "what is the opposite of {}", "It is {1}."),
)


def make(folder: Path) -> None:
    plain = _rows(_CHINESE, _WORDINGS)
    held_out = {split: _rows(_CHINESE, [asked]) for split, asked in _HELD_OUT_WORDINGS.items()}
    polite = _rows(_CHINESE, _WORDINGS, _POLITE)
    pairs, preferences = ("prompt", "response"), ("prompt", "chosen", "rejected")
    english = _rows(_ENGLISH, ("Question: {}?", "Tell me, {}?", "Please, {}?"))
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows, columns in (
        ("pretrain_train.parquet", plain, pairs),
        *((f"pretrain_{split}.parquet", rows, pairs) for split, rows in held_out.items()),
        ("sft_train.json", polite, pairs),
        ("sft_test.json", _rows(_CHINESE, [_HELD_OUT_WORDINGS["test"]], _POLITE), pairs),
        ("dpo_train.json", plain, preferences),
        ("dpo_eval.json", held_out["validation"], preferences),
        ("prompts.json", _rows(_CHINESE, _WORDINGS[:2])[::3], ("prompt",)),
        ("english_sft.json", english, pairs),
        ("english_dpo.json", english, preferences),
    ):
        _write(folder / name, [{column: row[column] for column in columns} for row in rows])
    texts = [row[column] for row in (*plain, *polite) for column in pairs]
    _train_tokenizer(texts, folder / "tokenizer")


def _rows(topics: Sequence[Topic], ways: Sequence[str], answered: str = "{}") -> list[dict[str, str]]:
    return [row for asked in ways for topic in topics for row in topic.rows(asked, answered)]


def _write(path: Path, rows: list[dict[str, str]]) -> None:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=100)
    else:
        path.write_text(json.dumps(rows, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")


def _train_tokenizer(texts: Sequence[str], folder: Path) -> None:
    """Train a tokenizer, and save it in transformers' layout without transformers, which takes seconds to import."""
    tokenizer = Tokenizer(models.BPE(unk_token=_SPECIAL["unk_token"]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Punctuation(), decoders.Fuse()
    trainer = trainers.BpeTrainer(
        vocab_size=_VOCABULARY, special_tokens=list(_SPECIAL.values()), max_token_length=3, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **_SPECIAL}
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=1) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a small chat corpus and its tokenizer.")
    parser.add_argument("folder", type=Path)
    make(parser.parse_args().folder)
