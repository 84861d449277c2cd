from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dalsegno


@pytest.fixture(scope="module")
def run(tiny_run):
    return tiny_run("image/dalle")


@pytest.fixture(scope="module")
def dalle(run):
    return dalsegno.load(run)


def codes_of(rows):
    return [[picture.codes.tolist() for picture in row] for row in rows]


def test_a_picture_depends_on_its_seed_and_not_on_its_neighbours(dalle):
    together = codes_of(dalle.generate("red circle", "blue square", count=3))
    assert codes_of(dalle.generate("blue square", count=2, batch_size=1)) == [together[1][:2]]
    assert codes_of(dalle.generate("red circle", count=3, seed=1)) != together[:1]
    assert together[0][0] != together[0][1]


def test_guidance_0_ignores_the_prompt(dalle):
    first, second = codes_of(dalle.generate("red circle", "blue square", guidance=0))
    assert first == second == codes_of(dalle.generate("", guidance=1))[0]
    first, second = codes_of(dalle.generate("red circle", "blue square", guidance=9))
    assert first != second


def test_top_k_1_takes_the_likeliest_code_of_the_plain_model(dalle):
    ((picture,),) = dalle.generate("red circle", count=1, top_k=1, guidance=1)
    codes = torch.from_numpy(picture.codes).view(1, -1)
    logits = dalle.transformer(dalle.tokens.padded("red circle")[None], codes)[1]
    assert torch.equal(logits.argmax(-1), codes)


@pytest.mark.parametrize(("share", "kept"), [(0.4375, 7), (1, 16)])
def test_priming_keeps_the_first_codes(dalle, sample_data, share, kept):
    path = sample_data("image/dalle") / "val" / "blue-square-0.png"
    expected = dalle.vqgan.network.encode(path).flatten()[:kept].tolist()
    (row,) = dalle.generate("red circle", prime=path, prime_share=share, temperature=9)
    assert all(picture.codes.flatten()[:kept].tolist() == expected for picture in row)


def test_completion_extends_the_prompt(dalle):
    (row,) = dalle.generate("a", complete=True, top_k=2)
    assert all(picture.caption.startswith("a") for picture in row)
    assert any(len(picture.caption) > 1 for picture in row)


def test_clip_keeps_the_candidates_that_it_scores_highest(dalle, clip_folder):
    transformers = pytest.importorskip("transformers")
    (candidates,) = dalle.generate("red circle", count=6)
    (best,) = dalle.generate("red circle", count=2, candidates=6, clip=str(clip_folder))

    text = transformers.AutoTokenizer.from_pretrained(clip_folder)("red circle")["input_ids"]
    enlarged = [Image.fromarray(each.pixels).resize((32, 32)) for each in candidates]
    pixels = (np.stack(enlarged) / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.3, 0.4]
    clip = transformers.CLIPModel.from_pretrained(clip_folder)
    output = clip(torch.tensor([text]), torch.tensor(pixels).float().permute(0, 3, 1, 2))
    cosines = (output.logits_per_text[0] / clip.logit_scale.exp()).detach()
    expected = cosines.topk(2).values.tolist()
    assert [picture.clip_cosine for picture in best] == pytest.approx(expected, abs=0.01)
    assert best[0].clip_cosine >= best[1].clip_cosine


def test_any_prompt_gives_safe_and_separate_files(run, dalle, cli, tmp_path):
    prompts = ["../../up", "/etc/x", "a/b\\c:*?\n", "猫" * 300, "", "CON", "same", "same", "\udcff"]
    out = tmp_path / "deep" / "out"
    result = cli("image", "generate", run, *prompts, "--count", 2, "--out", out, "--json")
    files = [Path(picture["file"]) for picture in result.json["pictures"]]
    assert len(set(files)) == 2 * len(prompts)
    assert set(tmp_path.rglob("*.*")) == {*files, out / "contact-sheet.png"}
    assert all(file.parent == out for file in files)
    assert "a prompt is cut" in result.err
    expected = dalle.generate(prompts[0], count=1)[0][0].pixels
    np.testing.assert_allclose(np.asarray(Image.open(files[0]), int), expected, atol=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no prompt"),
        (["x", "--count", 0], "the count"),
        (["x", "--top-k", 0], "top-k"),
        (["x", "--top-p", 1.5], "top-p"),
        (["x", "--temperature", "nan"], "the temperature"),
        (["x", "--guidance", "inf"], "the guidance"),
        (["x", "--candidates", 8], "--clip"),
        (["x", "--prime", "missing.png"], "missing.png"),
        (["x", "--prime-share", 2], "the primed share"),
    ],
)
def test_bad_options_are_named_and_write_nothing(run, cli, tmp_path, arguments, message):
    result = cli("image", "generate", run, *arguments, "--out", tmp_path / "out")
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_generating_again_keeps_the_earlier_pictures(tiny_run, cli, tmp_path):
    command = ["image", "generate", tiny_run("image/dalle"), "red", "--count=1", "--out", tmp_path]
    files = [cli(*command, "--json").json["pictures"][0]["file"] for _ in range(2)]
    assert files == [str(tmp_path / name) for name in ("00-red-00.png", "01-red-00.png")]
    assert len(list(tmp_path.iterdir())) == 4


def test_a_vqgan_cannot_generate(tiny_run, cli, tmp_path):
    result = cli("image", "generate", tiny_run("image/vqgan"), "x", "--out", tmp_path)
    assert result.status == 2
    assert "image/dalle model" in result.err
