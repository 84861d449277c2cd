"""Writes what a release stores: `python -m tests.stored.write_release NAME`.

Give NAME its runs in `release.RUNS`, and run this once with the release installed. The data is
that of `release-0.2`, and the public models are made up. Absolute paths start with /stored.
"""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import torch
import transformers
from tokenizers.processors import TemplateProcessing

import dalsegno
from dalsegno.families.image.data.text import train_tokenizer
from tests.stored import release, surface

_FIRST = Path(__file__).absolute().parent / "release-0.2"
_SPEECH_SHAPE = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "conv_dim": [4] * 7,
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "initializer_range": 0.3,
}
_MIMI_SHAPE = {
    "sampling_rate": 8000,
    "upsampling_ratios": [10, 8],
    "num_filters": 2,
    "hidden_size": 4,
    "upsample_groups": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "intermediate_size": 4,
    "sliding_window": 12,
    "num_quantizers": 2,
    "codebook_size": 8,
    "codebook_dim": 4,
    "vector_quantization_hidden_dimension": 4,
}


def write_release(name):
    folder = _FIRST.with_name(name)
    folder.mkdir()
    os.chdir(folder)
    shutil.copytree(_FIRST / "data", "data")
    _write_transcripts(Path("data"))
    _write_public_models(Path("public"))
    expected = {}
    for run in release.RUNS[name]:
        with release.stopping():
            assert release.command(release.training(name, run)) == release.STOPPED
        dalsegno.export(f"runs/{run}", out=f"models/{run}", step=release.STOPPED_AT)
        expected[run] = {"output": release.model_output(run)}
    for pipeline, embedding in (("own", _FIRST / "models/embedding"), ("public", "public/xvector")):
        line = f"diarization combine {_FIRST}/models/segmentation --embedding {embedding}"
        assert release.command(f"{line} --out models/pipeline-{pipeline}") == 0
        expected[f"pipeline-{pipeline}"] = {"output": release.model_output(f"pipeline-{pipeline}")}
    expected["fit"] = _write_fit()
    assert release.command(release.FINISHED) == 0
    assert release.command(release.TOKENS.format(out="tokens.parquet")) == 0
    assert release.command(release.TOKENS.format(out="half-tokens --shard 1/2")) == 0
    assert release.command("codec encode models/mimi data/voices/voice-0/0.flac --out 0.dsc") == 0
    _write_json(Path("expected.json"), expected)
    _write_json(Path("surface.json"), surface.describe(_FIRST.parents[2]))
    shutil.rmtree("data")
    _write_transcripts(Path("data"))
    _tidy(folder)


def _write_transcripts(data):
    rows = (_FIRST / "data/voices.csv").read_text().splitlines()[1:]
    words = ["AIA EUE", "EUE", "IOI OAO", "OAO"]
    lines = (f"{row},{words[n % 4]},{'ab'[n % 2]}\n" for n, row in enumerate(rows))
    data.mkdir(exist_ok=True)
    (data / "words.csv").write_text("path,speaker,transcript,label\n" + "".join(lines))


def _write_public_models(public):
    torch.manual_seed(0)
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"AEIOU"]
    speech = {
        "wav2vec2": transformers.Wav2Vec2ForCTC(
            transformers.Wav2Vec2Config(vocab_size=len(letters), **_SPEECH_SHAPE)
        ),
        "wavlm": transformers.WavLMModel(transformers.WavLMConfig(num_buckets=8, **_SPEECH_SHAPE)),
        "xvector": transformers.WavLMForXVector(
            transformers.WavLMConfig(
                num_buckets=8, tdnn_dim=[8] * 5, xvector_output_dim=4, **_SPEECH_SHAPE
            )
        ),
    }
    for name, model in speech.items():
        model.save_pretrained(public / name)
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(public / name)
    vocabulary = public / "wav2vec2/vocab.json"
    vocabulary.write_text(json.dumps({letter: n for n, letter in enumerate(letters)}))
    transformers.Wav2Vec2CTCTokenizer(str(vocabulary)).save_pretrained(vocabulary.parent)

    mimi = transformers.MimiModel(transformers.MimiConfig(**_MIMI_SHAPE))
    for name, buffer in mimi.quantizer.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_(std=0.003)
    mimi.save_pretrained(public / "mimi")

    words = train_tokenizer(["red green blue orange circle square triangle a in"], 300)
    words.add_special_tokens(["<start>", "<end>"])
    marks = [(mark, words.token_to_id(mark)) for mark in ("<start>", "<end>")]
    words.post_processor = TemplateProcessing("<start> $A <end>", special_tokens=marks)
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(public / "bert")
    shape = {"hidden_size": 4, "intermediate_size": 4, "max_position_embeddings": 16}
    bert = transformers.BertConfig(
        vocab_size=310, num_hidden_layers=1, num_attention_heads=1, **shape
    )
    transformers.BertForMaskedLM(bert).save_pretrained(public / "bert")

    shape = "model.width=4 model.inner_width=4 train.steps=1 data.holdout=0"
    line = f"train speech/whisper --size tiny --data data/words.csv {shape} --out scratch"
    assert release.command(line) == 0
    dalsegno.export("scratch", out=public / "whisper", format="transformers")
    shutil.rmtree("scratch")
    shutil.copytree(_FIRST / "models/speech", public / "own-encoder")


def _write_fit():
    """Leaves the run half done. Returns the losses of an unbroken one."""
    release.fit()
    losses = release.losses(Path("runs/fit"))
    shutil.rmtree("runs/fit")
    with release.stopping():
        release.fit()
    return {"losses": losses}


def _write_json(path, content):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _tidy(folder):
    for pattern in ("train.log", "report.html", "*lock*", "README.md"):
        for path in list(folder.rglob(pattern)):
            path.unlink()
    for checkpoints in folder.glob("runs/*/checkpoints"):
        for older in sorted(checkpoints.iterdir())[:-1]:
            shutil.rmtree(older)
    for path in folder.rglob("*"):
        if path.suffix in (".json", ".jsonl", ".yaml"):
            text = path.read_text().replace(str(folder), "/stored")
            path.write_text(text.replace(str(folder.parent), "/stored"))
    for listing in folder.rglob("checksums.sha256"):
        files = sorted(set(listing.parent.iterdir()) - {listing})
        lines = (f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}\n" for f in files)
        listing.write_text("".join(lines))


if __name__ == "__main__":
    write_release(sys.argv[1])
