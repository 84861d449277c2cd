import pytest
import torch
from torch import nn

from dalsegno.engine import Step
from dalsegno.errors import InputError
from dalsegno.families.motion.data.windows import Batch
from dalsegno.families.motion.networks.transformer import SingleTokenAttention
from dalsegno.families.motion.recipes.actor import kl_divergence
from dalsegno.nn.transformer import sinusoids
from dalsegno.runs.record import Timeline
from tests.families.motion.building import random_batch, recipe_for_smpl

STEP = Step(9, Timeline(steps_per_epoch=10, total_steps=100, horizon=100))
NETWORKS = ["transformer", "gru", "fc"]

# Parts of the names in ACTOR's checkpoints, and ours for them.
RENAMED = {
    "muQuery": "mean_tokens.weight",
    "sigmaQuery": "variance_tokens.weight",
    "actionBiases": "action_biases.weight",
    "skelEmbedding": "input",
    "finallayer": "output",
    "seqTransEncoder.": "",
    "seqTransDecoder.": "",
    "self_attn": "attention",
    "multihead_attn": "latent_attention",
    "in_proj_": "query_key_value.",
    "out_proj": "output",
    "linear1": "feed_forward.expand",
    "linear2": "feed_forward.contract",
    "norm1": "attention_norm",
    "norm3": "feed_forward_norm",
}


def both(network):
    return f"model.encoder={network}", f"model.decoder={network}"


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def stock_actor(width, layers):
    """The published layout, from torch's own transformer."""
    encoder, decoder = nn.Module(), nn.Module()
    options = {"dim_feedforward": 2 * width, "activation": "gelu", "batch_first": True}
    for side, name in [(encoder, "muQuery"), (encoder, "sigmaQuery"), (decoder, "actionBiases")]:
        side.register_parameter(name, nn.Parameter(torch.empty(12, width)))
    for side in (encoder, decoder):
        side.sequence_pos_encoder = nn.Module()
        side.sequence_pos_encoder.register_buffer("pe", sinusoids(5000, width)[:, None])
    encoder.skelEmbedding, decoder.finallayer = nn.Linear(150, width), nn.Linear(width, 150)
    encoder.seqTransEncoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(width, 4, **options), layers, enable_nested_tensor=False
    )
    decoder.seqTransDecoder = nn.TransformerDecoder(
        nn.TransformerDecoderLayer(width, 4, **options), layers
    )
    stock = nn.ModuleDict({"encoder": encoder, "decoder": decoder}).eval()
    for parameter in stock.parameters():
        nn.init.normal_(parameter, std=0.3)
    return stock


def our_name(name):
    second_norm = "feed_forward_norm" if name.startswith("encoder") else "latent_attention_norm"
    for theirs, ours in {**RENAMED, "norm2": second_norm}.items():
        name = name.replace(theirs, ours)
    return name


@pytest.mark.parametrize(
    ("overrides", "parameters"),
    [
        ((), 14_832_022),
        (("model.layers=4",), 7_459_222),
        (both("gru"), 6_597_270),
        (both("fc"), 9_695_016),
    ],
)
def test_the_published_parameter_counts(overrides, parameters):
    with torch.device("meta"):
        model = recipe_for_smpl(*overrides, size="full").model
    assert count(model) == parameters
    if not overrides:
        assert (count(model.encoder), count(model.decoder)) == (6_362_880, 8_469_142)


@torch.no_grad()
def test_all_249_published_tensors_fit_and_give_what_stock_layers_give():
    torch.manual_seed(0)
    stock, model = (
        stock_actor(32, 8),
        recipe_for_smpl("model.layers=8").model.eval(),
    )
    weights = stock.state_dict()
    assert len(weights) == 249
    model.load_state_dict({our_name(key): weights[key] for key in weights if key[-3:] != ".pe"})
    features, actions, valid = random_batch(150, [9, 5, 7])
    positions = weights["encoder.sequence_pos_encoder.pe"][:, 0]

    tokens = torch.stack([stock.encoder.muQuery[actions], stock.encoder.sigmaQuery[actions]], 1)
    x = torch.cat([tokens, stock.encoder.skelEmbedding(features)], 1) + positions[:11]
    encoded = stock.encoder.seqTransEncoder(
        x, src_key_padding_mask=nn.functional.pad(~valid, (2, 0))
    )
    mean, log_variance = model.encoder(features, actions, valid)
    torch.testing.assert_close(torch.stack([mean, log_variance], 1), encoded[:, :2])

    memory = (mean + stock.decoder.actionBiases[actions])[:, None]
    queries = positions[:9].expand(3, -1, -1)
    decoded = stock.decoder.seqTransDecoder(queries, memory, tgt_key_padding_mask=~valid)
    expected = stock.decoder.finallayer(decoded)
    torch.testing.assert_close(model.decoder(mean, actions, valid)[valid], expected[valid])


@torch.no_grad()
def test_attention_to_one_token_drops_heads_as_stock_attention_does():
    torch.manual_seed(0)
    ours, stock = SingleTokenAttention(8, 2, 0.5), nn.MultiheadAttention(8, 2, 0.5)
    ours.load_state_dict({our_name(key): each for key, each in stock.state_dict().items()})
    token = torch.randn(1, 1, 8)
    expected = stock(torch.randn(200, 1, 8), token, token)[0][:, 0]
    distances = torch.cdist(ours(token[0], 200)[0].double(), expected.double())
    assert distances.amin(0).max() < 1e-5
    assert distances.amin(1).max() < 1e-5


def test_layers_start_as_copies():
    layers = recipe_for_smpl("model.layers=2").model.decoder.layers
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict())


@pytest.mark.parametrize("overrides", [*map(both, NETWORKS), ["model.cosines=4"]])
def test_batch_padding_does_not_change_the_code(overrides):
    model = recipe_for_smpl(*overrides).model.eval()
    features, actions, valid = random_batch(150, [9, 16])
    output, mean, _ = model(features, actions, valid)
    _, alone, _ = model(features[:1, :9], actions[:1], valid[:1, :9])
    assert (mean[0] - alone[0]).abs().max() < 1e-5
    assert not output[~valid].any()


@pytest.mark.parametrize(
    ("network", "representation"),
    [(each, "rot6d") for each in NETWORKS]
    + [("transformer", each) for each in ("rotmat", "rotquat", "rotvec", "xyz")],
)
def test_padded_values_reach_no_loss_and_gradients_are_finite(network, representation):
    pose = f"model.pose.representation={representation}"
    recipe = recipe_for_smpl(*both(network), pose, "task.velocity_weight=1")
    batch = random_batch(recipe.model.codec.width, [9, 16])
    poisoned = batch._replace(
        features=batch.features.masked_fill(~batch.valid[..., None], torch.nan)
    )
    losses = []
    for each in (batch, poisoned):
        torch.manual_seed(0)
        losses.append(torch.stack([term.total for term in recipe(each, "model", STEP).values()]))
    assert torch.equal(*losses)
    losses[1].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in recipe.parameters())


def test_the_velocity_term_sees_a_drift_of_the_root_in_metres_a_second(monkeypatch):
    recipe, batch = recipe_for_smpl("task.velocity_weight=1"), random_batch(150, [5, 3])
    output = batch.features.clone()
    output[..., 144] += 7 + 0.1 * torch.arange(5)  # 3 m/s along one of three axes
    monkeypatch.setattr(recipe.model, "forward", lambda *_: (output, torch.ones(1), torch.ones(1)))
    loss = recipe(batch, "model", STEP)
    assert loss["joints"].total == 0
    assert loss["velocity"].total == pytest.approx((4 + 2) * 3**2 / 3, rel=1e-4)


def test_the_kl_term_at_batch_20_is_the_published_one():
    total = kl_divergence(torch.ones(20, 256), torch.zeros(20, 256))
    assert total == 2560
    assert recipe_for_smpl().config.task.kl_weight * total / 20 == pytest.approx(1e-5 * 2560)


@pytest.mark.parametrize(("warmup", "weight"), [(0, 2e-4), (10, 2e-4), ("40%", 5e-5)])
def test_the_kl_weight_rises_during_its_warmup(warmup, weight):
    loss = recipe_for_smpl(f"task.kl_warmup={warmup}")(random_batch(150, [3]), "model", STEP)
    assert loss["kl"].weight == pytest.approx(weight)


@torch.no_grad()
def test_the_loss_means_the_same_at_any_batch_size_and_in_micro_batches(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    recipe, batch = recipe_for_smpl().eval(), random_batch(150, [9, 16, 4, 12])

    def means(*batches):
        counts = {
            "examples": sum(len(each.actions) for each in batches),
            "frames": sum(recipe.counts(each)["frames"] for each in batches),
        }
        losses = [recipe(each, "model", STEP) for each in batches]
        return {
            name: float(sum(loss[name].total for loss in losses) / counts[term.per])
            for name, term in losses[0].items()
        }

    whole = means(batch)
    assert means(Batch(*(torch.cat([part] * 3) for part in batch))) == pytest.approx(
        whole, rel=1e-5
    )
    parts = [Batch(*(part[rows] for part in batch)) for rows in (slice(1), slice(1, 4))]
    assert means(*parts) == pytest.approx(whole, rel=1e-5)
    errors = (recipe.model(*batch)[0] - batch.features)[batch.valid]
    assert whole["pose"] == pytest.approx(float(errors.square().mean()), rel=1e-5)


@torch.no_grad()
def test_a_short_motion_is_not_the_start_of_a_long_one():
    model = recipe_for_smpl().model.eval()
    short, long = (
        model.decoder(model.latents(1), torch.tensor([0]), torch.ones(1, frames, dtype=torch.bool))
        for frames in (40, 60)
    )
    assert (short - long[:, :40]).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["model.heads=5"], "not divisible"),
        (["model.decoder=fc", "data.length=random"], "data.length=fixed"),
        (["data.length=random", "data.min_frames=200"], "min_frames"),
        (["model.pose.representation=xyz", "model.pose.global_rotation=false"], "xyz"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(overrides, cause):
    with pytest.raises(InputError, match=cause):
        recipe_for_smpl(*overrides)
