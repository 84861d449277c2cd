import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch.nn import functional

import dalsegno
from dalsegno.engine.building import rebuild_recipe
from dalsegno.engine.contract.step import Step
from dalsegno.errors import InputError
from dalsegno.families.image.config.vqgan import DiscriminatorConfig, VqganConfig
from dalsegno.families.image.models.vqgan import Vqgan, to_pixels, to_signal
from dalsegno.families.image.networks.autoencoder import AttentionBlock, Downsample
from dalsegno.families.image.networks.discriminator import PatchDiscriminator
from dalsegno.media.images.files import read_picture
from dalsegno.nn.distances import frechet_distance, kernel_distance
from dalsegno.pretrained.vision import FeatureNetwork, network_layout
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from tests.helpers import assert_same_result, interrupted_after, rows_with, snapshot

PRESET = "image/vqgan"


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_full_size_is_the_published_one():
    config = dalsegno.presets(PRESET)
    with torch.device("meta"):
        vqgan = Vqgan(VqganConfig(**config["model"]))
        discriminator = PatchDiscriminator(DiscriminatorConfig(**config["discriminator"]))
    assert len(list(vqgan.parameters())) == 343
    assert count(vqgan) == 72_141_699
    assert (count(vqgan.encoder), count(vqgan.decoder)) == (29_298_176, 42_449_795)
    assert count(discriminator) == 2_765_633
    assert vqgan.config.grid_size == 16
    names = {"encoder.down.4.attn.1.proj_out.weight", "decoder.up.3.block.0.nin_shortcut.weight"}
    assert names <= vqgan.state_dict().keys()


def test_the_discriminator_scores_30_by_30_patches():
    discriminator = PatchDiscriminator(DiscriminatorConfig(width=1))
    assert discriminator(torch.zeros(1, 3, 256, 256)).shape == (1, 1, 30, 30)


def test_downsampling_pads_right_and_bottom_only():
    downsample = Downsample(1).requires_grad_(False)
    downsample.conv.weight.fill_(1)
    downsample.conv.bias.zero_()
    assert downsample(torch.ones(1, 1, 4, 4)).flatten().tolist() == [9, 6, 6, 4]


def test_attention_matches_its_formula():
    block, x = AttentionBlock(32, VqganConfig()), torch.randn(2, 32, 3, 4)
    query, key, value = (each(block.norm(x)).flatten(2) for each in (block.q, block.k, block.v))
    attended = value @ (query.mT @ key / 32**0.5).softmax(-1).mT
    torch.testing.assert_close(block(x), x + block.proj_out(attended.view_as(x)))


def test_pixels_survive_the_trip_and_are_never_stretched():
    pixels = torch.arange(256, dtype=torch.uint8).view(1, 16, 16, 1).expand(-1, -1, -1, 3)
    assert torch.equal(to_pixels(to_signal(pixels)), pixels)
    assert to_pixels(torch.tensor([-3, 0.2, 3]).view(1, 3, 1, 1)).flatten().tolist() == [
        0,
        153,
        255,
    ]


def test_the_generators_gradient_is_that_of_the_published_loss(tiny_run, resnet_folder):
    record = RunFolder(tiny_run(PRESET)).read_record()
    record.config["task"] = {"perceptual_network": str(resnet_folder), "perceptual_weight": 1}
    facts = {"perceptual": network_layout(str(resnet_folder))}
    recipe = rebuild_recipe(record.config, facts, trust_code=False)
    pixels = torch.randint(256, (4, 16, 16, 3), dtype=torch.uint8)
    model, x = recipe.model, to_signal(pixels)

    latents = model.quant_conv(model.encoder(x)).permute(0, 2, 3, 1)
    book = model.quantizer.codebook.vectors
    nearest = book[(latents[..., None, :] - book).square().sum(-1).argmin(-1)]
    through = (latents + (nearest - latents).detach()).permute(0, 3, 1, 2)
    made = model.decoder(model.post_quant_conv(through))[0]
    reconstruction = (made - x).abs().mean() + recipe.perceptual(made, x).mean()
    quantization = functional.mse_loss(latents, nearest.detach())
    quantization += 0.25 * functional.mse_loss(nearest, latents.detach())
    adversarial = -recipe.discriminator(made).mean()
    norms = [
        torch.autograd.grad(each, model.decoder.conv_out.weight, retain_graph=True)[0].norm()
        for each in (reconstruction, adversarial)
    ]
    weight = 0.8 * (norms[0] / (norms[1] + 1e-4)).clamp(0, 1e4).detach()
    expected = reconstruction + quantization + weight * adversarial

    step = Step(20, record.timeline)
    terms = recipe(pixels, "generator", step)
    loss = sum(term.weight * term.total for term in terms.values()) / len(pixels)
    assert not terms["adaptive_weight"].total.requires_grad
    torch.testing.assert_close(
        terms["adaptive_weight"].total / len(pixels), weight, rtol=1e-3, atol=0
    )
    torch.testing.assert_close(loss, expected)
    gradients = [torch.autograd.grad(each, list(model.parameters())) for each in (loss, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)

    real, fake = recipe.discriminator(x), recipe.discriminator(made)
    hinge = sum(each.weight * each.total for each in recipe(pixels, "discriminator", step).values())
    torch.testing.assert_close(hinge / 4, ((1 - real).relu().mean() + (1 + fake).relu().mean()) / 2)


def test_the_discriminator_stays_fixed_until_its_start(sample_data, tmp_path):
    settings = {"train.steps": 3, "discriminator.start": 2, "checkpoint.every": 1}
    settings["checkpoint.keep"] = 9
    dalsegno.train(PRESET, size="tiny", data=sample_data(PRESET), out=tmp_path, overrides=settings)
    first, at_start, after = (
        Checkpoint.open(RunFolder(tmp_path).checkpoint_path(step)).tensors("weights")
        for step in (0, 2, 3)
    )
    names = [name for name in first if name.startswith("discriminator.")]
    assert all(torch.equal(first[name], at_start[name]) for name in names)
    assert not torch.equal(first["discriminator.0.weight"], after["discriminator.0.weight"])


@pytest.mark.slow
def test_a_run_with_a_perceptual_network_resumes_exactly(sample_data, resnet_folder, tmp_path):
    settings = {"train.steps": 4, "discriminator.start": 1, "task.perceptual_weight": 1}
    settings["task.perceptual_network"] = str(resnet_folder)
    arguments = {"size": "tiny", "data": sample_data(PRESET), "overrides": settings}
    dalsegno.train(PRESET, out=tmp_path / "a", **arguments)
    with interrupted_after(3):
        dalsegno.train(PRESET, out=tmp_path / "b", **arguments)
    dalsegno.train(out=tmp_path / "b")
    assert_same_result(tmp_path / "a", tmp_path / "b")
    assert rows_with(tmp_path / "a", "loss")[-1]["train/perceptual"] > 0


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "facebook/dinov2-small"])
@pytest.mark.slow
def test_a_real_network_minds_a_new_shape_more_than_a_shift(name):
    pytest.importorskip("transformers")
    try:
        network = FeatureNetwork.named(name).requires_grad_(False)
    except InputError as error:
        pytest.skip(f"the model hub cannot be reached: {error.cause}")
    columns = torch.arange(56).expand(1, 3, 56, 56)
    stripes, shifted = ((columns + shift) // 4 % 2 * 2.0 - 1 for shift in (0, 2))
    pictures = torch.cat([stripes, shifted, stripes.mT]).requires_grad_()
    assert (shifted - stripes).abs().mean() == (stripes.mT - stripes).abs().mean()
    same, near, far = network(pictures, stripes.expand_as(pictures))
    assert same < 1e-6 < near < far
    assert torch.autograd.grad(far, pictures)[0][2].abs().sum() > 0


def test_a_network_is_never_filled_up_with_random_weights(resnet_folder, tmp_path):
    folder = tmp_path / "network"
    with pytest.raises(InputError, match="there is no such folder"):
        FeatureNetwork.named(str(folder))
    weights_file = shutil.copytree(resnet_folder, folder) / "model.safetensors"
    weights = safetensors.torch.load(weights_file.read_bytes())
    del weights["resnet.embedder.embedder.convolution.weight"]
    weights_file.write_bytes(safetensors.torch.save(weights))
    with pytest.raises(InputError, match="lacks 1 of the weights"):
        FeatureNetwork.named(str(folder))
    weights_file.write_bytes(b"damaged")
    with pytest.raises(InputError, match="cannot be loaded"):
        FeatureNetwork.named(str(folder))


def test_evaluate_agrees_with_the_reconstructed_files(
    tiny_run, sample_data, resnet_folder, cli, tmp_path
):
    run, data = tiny_run(PRESET), sample_data(PRESET)
    made = cli("image", "reconstruct", run, data / "test", "--out", tmp_path, "--json").json
    errors, codes, vqgan = [], set(), dalsegno.load(run)
    for picture in made["pictures"]:
        original = read_picture(Path(picture["input"]), 16).astype(float)
        errors.append(np.mean((np.asarray(Image.open(picture["file"])) - original) ** 2))
        codes.update(vqgan.encode(picture["input"]).flatten().tolist())
    ratios = 10 * np.log10(255**2 / np.array(errors))
    assert [picture["psnr"] for picture in made["pictures"]] == pytest.approx(ratios, abs=1e-3)

    settings = {"evaluate.feature_network": str(resnet_folder), "evaluate.samples": 1000}
    metrics = dalsegno.evaluate(run, data=data, overrides=settings)
    assert metrics["psnr"] == pytest.approx(ratios.mean(), abs=0.01)
    assert metrics["pooled_psnr"] == pytest.approx(
        10 * np.log10(255**2 / np.mean(errors)), abs=0.01
    )
    assert metrics["codebook_usage"] == len(codes) / 32
    assert (metrics["feature_network"], metrics["samples"]) == (str(resnet_folder), len(errors))

    network = FeatureNetwork.named(str(resnet_folder)).requires_grad_(False)

    def features(column):
        pixels = np.stack([read_picture(Path(each[column]), 16) for each in made["pictures"]])
        return network.embed(to_signal(torch.from_numpy(pixels)))

    for name, distance in {"kid": kernel_distance, "frechet_distance": frechet_distance}.items():
        assert metrics[name] == pytest.approx(distance(features("input"), features("file")), 0.01)


def test_a_batch_gets_the_codes_and_pixels_of_its_files(tiny_run, sample_data):
    vqgan, files = dalsegno.load(tiny_run(PRESET)), sorted(sample_data(PRESET).glob("val/*.png"))
    pixels = torch.from_numpy(np.stack([read_picture(file, 16) for file in files]))
    codes = vqgan.encode_batch(to_signal(pixels))
    assert torch.equal(codes, torch.stack([vqgan.encode(file) for file in files]))
    torch.testing.assert_close(vqgan.decode_batch(codes), vqgan(to_signal(pixels)).pictures)


def test_inputs_with_one_stem_do_not_collide(tiny_run, sample_data, cli, tmp_path):
    inputs = [sample_data(PRESET) / split / "red-circle-0.png" for split in ("val", "test")]
    assert cli("image", "reconstruct", tiny_run(PRESET), *inputs, "--out", tmp_path).status == 0
    assert len(list(tmp_path.glob("*red-circle*"))) == 2


def test_a_second_command_adds_to_the_folder_and_goes_on_past_a_bad_picture(
    tiny_run, sample_data, cli, tmp_path
):
    picture, out = sample_data(PRESET) / "val" / "red-circle-0.png", tmp_path / "out"
    (tmp_path / "bad.png").write_text("text")
    command = ["image", "reconstruct", tiny_run(PRESET), "--out", out]
    assert cli(*command, picture).status == 0
    before = {path: each for path, each in snapshot(out).items() if path.suffix == ".png"}
    result = cli(*command, tmp_path / "bad.png", picture)
    assert result.status == 2
    assert "bad.png: it is not a JPEG" in result.err
    after = {path: each for path, each in snapshot(out).items() if path.suffix == ".png"}
    assert before.items() <= after.items()
    added = {path.name for path in after.keys() - before.keys()}
    assert added == {"02-red-circle-0.png", "contact-sheet-2.png"}


def test_shards_and_skipping_add_up_to_one_job(tiny_run, sample_data, cli, tmp_path):
    def reconstruct(out, *options):
        command = ["image", "reconstruct", tiny_run(PRESET), sample_data(PRESET) / "val"]
        return cli(*command, "--out", tmp_path / out, *options, "--json").json

    def pictures(out):
        return {path.name: path.read_bytes() for path in (tmp_path / out).glob("[0-9]*")}

    reconstruct("whole")
    assert len(reconstruct("parts", "--shard", "1/3")["pictures"]) == 4
    assert reconstruct("parts", "--skip-existing")["skipped"] == 4
    assert reconstruct("parts", "--skip-existing")["pictures"] == []
    assert pictures("parts") == pictures("whole")


def test_a_run_saves_reconstructions_as_it_goes(tiny_run):
    assert len(list((tiny_run(PRESET) / "samples").glob("*/*reconstructions.png"))) == 2
