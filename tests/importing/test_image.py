import pytest
import torch

import dalsegno
from dalsegno.errors import InputError
from tests.importing import plain_image
from tests.importing.common import Parts, assert_same, disturbed

PICTURES = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0)) * 2 - 1
# YouTokenToMe: the word mark, a and b; the merge of the first two; the four special ids.
BPE = "3 1\n9601 4\n97 5\n98 6\n4 5 7\n1 0 2 3\n"
HPARAMS = {
    "num_text_tokens": 8,
    "text_seq_len": 4,
    "dim": 16,
    "depth": 5,
    "heads": 2,
    "dim_head": 12,
    "loss_img_weight": 7,
    "attn_types": ("axial_row", "axial_col", "conv_like", "full"),
    "sandwich_norm": False,
    "embedding_serialization_factor": 1,
    "cls_ipu_id": None,
}


def save_vqgan(folder, *, gumbel=False, yaml="configs/model.yaml"):
    network = disturbed(plain_image.Vqgan(gumbel=gumbel))
    file = folder / "checkpoints" / "last.ckpt"
    for each in (file, folder / yaml):
        each.parent.mkdir(exist_ok=True)
    (folder / yaml).write_text(network.YAML)
    callbacks = {pytest.Config: {"best_model_score": torch.tensor(1.0)}}  # a class as a key
    torch.save({"state_dict": network.state_dict(), "callbacks": callbacks, "epoch": 3}, file)
    return network, file


def save_dalle(folder, **changes):
    hparams = {**HPARAMS, **changes}
    network = disturbed(plain_image.Dalle(hparams)).half().float()
    weights = {name: each.half() for name, each in Parts(model=network).state_dict().items()}
    content = {"hparams": hparams, "vae_params": None, "epoch": 2, "weights": weights}
    torch.save(content, folder / "dalle_2.pt")
    (folder / "bpe.txt").write_text(BPE)
    return network, folder / "dalle_2.pt"


def assert_same_vqgan(model, network):
    codes, pictures = network(PICTURES)
    result = model(PICTURES)
    assert len(codes.unique()) > 3
    assert torch.equal(result.quantized.codes, codes)
    assert_same(result.pictures, pictures)


@pytest.mark.parametrize("gumbel", [False, True])
def test_a_vqgan_gives_the_same_codes_and_pictures(imported, tmp_path, gumbel):
    network, file = save_vqgan(tmp_path, gumbel=gumbel)
    assert_same_vqgan(imported(file), network)


@pytest.mark.parametrize("yaml", ["checkpoints/model.yaml", "configs/2021-01-01-project.yaml"])
def test_the_yaml_is_found_where_taming_leaves_it(imported, tmp_path, yaml):
    assert imported(save_vqgan(tmp_path, yaml=yaml)[1]).config.picture_size == 8


def test_a_missing_or_foreign_yaml_is_refused(imported, tmp_path):
    network, file = save_vqgan(tmp_path, yaml="elsewhere.yaml")
    with pytest.raises(InputError, match="which YAML"):
        imported(file)
    (tmp_path / "other.yaml").write_text(network.YAML.replace("resolution: 8", "resolution: 16"))
    with pytest.raises(InputError, match="does not have its attn_resolutions"):
        imported(file, config=tmp_path / "other.yaml")


@pytest.mark.slow
def test_fine_tuning_keeps_the_codebook(imported, fine_tuned, sample_data, tmp_path):
    imported(save_vqgan(tmp_path)[1])
    assert dalsegno.evaluate(imported.folder, data=sample_data("image/vqgan"))["examples"] > 0
    fine_tuned()


@pytest.mark.parametrize(
    "changes", [{}, {"sandwich_norm": True, "embedding_serialization_factor": 3}], ids=len
)
def test_dalle_gives_the_same_logits(imported, tmp_path, changes):
    network, file = save_dalle(tmp_path, **changes)
    model = imported(file, tokenizer=tmp_path / "bpe.txt")
    codes = torch.randint(plain_image.CODES, (16,))
    theirs = network(torch.tensor([7, 6, 0, 0]), codes)
    text_logits, code_logits = model.transformer(model.tokens.padded("ab")[None], codes[None])
    assert_same(text_logits[0], theirs[:4, :12])
    assert_same(code_logits[0], theirs[4:, 12:])
    assert_same_vqgan(model.vqgan.network, network.vae.model)


def test_dalle_generates_and_is_fine_tuned_with_its_own_vqgan(imported, fine_tuned, tmp_path):
    model = imported(save_dalle(tmp_path)[1], tokenizer=tmp_path / "bpe.txt")
    assert model.usual_sampling.guidance == 1
    assert model.generate("ab", count=1)[0][0].pixels.shape == (8, 8, 3)
    fine_tuned()


def test_dalle_needs_its_own_tokenizer(imported, tmp_path):
    _, file = save_dalle(tmp_path, num_text_tokens=9)
    with pytest.raises(InputError, match="does not hold its tokenizer"):
        imported(file)
    with pytest.raises(InputError, match="it has 8 tokens, and the model 9"):
        imported(file, tokenizer=tmp_path / "bpe.txt")
