"""ACTOR is made of PyTorch's own layers, so the reference is too."""

import json
import pickle

import pytest
import torch
from torch import nn

from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import MotionDataConfig
from dalsegno.families.motion.data.windows import Windows
from tests.importing.common import Parts, assert_same, disturbed

WIDTH, FEATURES, ACTIONS, FRAMES = 16, 150, 12, 9
OPTIONS = {
    "modeltype": "cvae",
    "archiname": "transformer",
    "activation": "gelu",
    "dataset": "humanact12",
    "latent_dim": WIDTH,
    "num_layers": 2,
    "num_frames": 16,
    "pose_rep": "rot6d",
    "translation": True,
    "glob": True,
    "glob_rot": [3.141592653589793, 0, 0],
}


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.arange(5000.0)[:, None] / 10_000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        self.register_buffer("pe", torch.stack([angles.sin(), angles.cos()], -1).view(-1, 1, WIDTH))

    def forward(self, x):
        return x + self.pe[: len(x)]


class TransformerEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.muQuery, self.sigmaQuery = (nn.Parameter(torch.randn(ACTIONS, WIDTH)) for _ in "ms")
        self.skelEmbedding, self.sequence_pos_encoder = nn.Linear(FEATURES, WIDTH), Positions()
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 24, activation="gelu")
        self.seqTransEncoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, poses, actions):
        tokens = torch.stack([self.muQuery[actions], self.sigmaQuery[actions]])
        x = torch.cat([tokens, self.skelEmbedding(poses).transpose(0, 1)])
        return self.seqTransEncoder(self.sequence_pos_encoder(x))[:2]


class TransformerDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.actionBiases = nn.Parameter(torch.randn(ACTIONS, WIDTH))
        self.sequence_pos_encoder, self.finallayer = Positions(), nn.Linear(WIDTH, FEATURES)
        layer = nn.TransformerDecoderLayer(WIDTH, 4, 24, activation="gelu")
        self.seqTransDecoder = nn.TransformerDecoder(layer, 2)

    def forward(self, latents, actions):
        queries = self.sequence_pos_encoder(torch.zeros(FRAMES, len(latents), WIDTH))
        memory = (latents + self.actionBiases[actions])[None]
        return self.finallayer(self.seqTransDecoder(queries, memory)).transpose(0, 1)


class Gru(Parts):
    def __init__(self, inputs, **outputs):
        super().__init__(feats_embedding=nn.Linear(inputs + ACTIONS + 1, WIDTH), **outputs)
        self.gru = nn.GRU(WIDTH, WIDTH, 2, batch_first=True)

    def forward(self, x, actions):
        told = torch.eye(ACTIONS)[actions, None].expand(-1, FRAMES, -1)
        time = torch.linspace(0, 1, FRAMES)[:, None].expand(len(x), -1, -1)
        x = x if x.ndim == 3 else x[:, None].expand(-1, FRAMES, -1)
        states = self.gru(self.feats_embedding(torch.cat([x, told, time], -1)))[0]
        if hasattr(self, "final_layer"):
            return self.final_layer(states)
        return torch.stack([self.mu(states[:, -1]), self.var(states[:, -1])])


def save_actor(folder, name="checkpoint_0200.pth.tar", **options):
    architecture = options.get("archiname", "transformer")
    network = Parts(encoder=TransformerEncoder(), decoder=TransformerDecoder())
    if architecture.startswith("gru"):
        network.encoder = Gru(FEATURES, mu=nn.Linear(WIDTH, WIDTH), var=nn.Linear(WIDTH, WIDTH))
    if architecture.endswith("gru"):
        network.decoder = Gru(WIDTH, final_layer=nn.Linear(WIDTH, FEATURES))
    torch.save(disturbed(network).state_dict(), folder / name)
    (folder / "opt.yaml").write_text(json.dumps({**OPTIONS, **options}))
    return network, folder / name


@pytest.mark.parametrize("architecture", ["transformer", "gru", "transgru", "grutrans"])
def test_it_encodes_and_decodes_alike(imported, tmp_path, architecture):
    network, file = save_actor(tmp_path, archiname=architecture)
    model = imported(file)
    poses, latents = torch.randn(2, FRAMES, FEATURES), torch.randn(2, WIDTH)
    actions, valid = torch.tensor([3, 11]), torch.ones(2, FRAMES, dtype=torch.bool)
    assert_same(torch.stack(model(poses, actions, valid)[1:]), network.encoder(poses, actions))
    assert_same(model.decode_features(latents, actions, valid), network.decoder(latents, actions))


def test_it_generates_by_the_names_of_humanact12(imported, tmp_path):
    model = imported(save_actor(tmp_path, "retraincheckpoint_orig_0200_added_0050.pth.tar")[1])
    assert (model.actions[1], model.actions[11]) == ("walk", "throw")
    assert len(model.generate("walk")[0]) == 16
    assert model.provenance.epochs == 250


def test_other_actions_are_numbered_unless_named(imported, tmp_path):
    _, file = save_actor(tmp_path, dataset="uestc")
    assert imported(file).actions == [str(label) for label in range(ACTIONS)]
    names = [f"action {letter}" for letter in "lkjihgfedcba"]
    (tmp_path / "actions.txt").write_text("\r\n".join([*names, ""]), "utf-16")
    assert imported(file, actions=tmp_path / "actions.txt").actions == names
    (tmp_path / "actions.txt").write_text("\n".join(names[1:]))
    with pytest.raises(InputError, match="the model knows 12 actions"):
        imported(file, actions=tmp_path / "actions.txt")


def test_it_is_fine_tuned_on_its_own_data(imported, fine_tuned, tmp_path):
    clips = {
        "poses": [0.1 * torch.randn(20, 72).numpy() for _ in range(24)],
        "joints3D": [torch.zeros(20, 24, 3).numpy()] * 24,
        "y": [label % 3 for label in range(24)],
    }
    (tmp_path / "humanact12poses.pkl").write_bytes(pickle.dumps(clips))
    imported(save_actor(tmp_path)[1])
    fine_tuned(tmp_path / "humanact12poses.pkl", **{"validate.samples_every": None})


@pytest.mark.parametrize(
    "option", [{"ablation": "concat_bias"}, {"activation": "relu"}, {"archiname": "fc"}], ids=str
)
def test_variants_with_the_same_tensors_are_refused(imported, tmp_path, option):
    with pytest.raises(InputError, match=f"opt.yaml: {next(iter(option))} is"):
        imported(save_actor(tmp_path, **option)[1])


@pytest.mark.parametrize("representation", ["rotquat", "rotvec"])
def test_rotations_go_the_way_round_that_the_data_has(
    imported, tmp_path, monkeypatch, representation
):
    width = {"rotquat": 4, "rotvec": 3}[representation]
    monkeypatch.setitem(globals(), "FEATURES", 25 * width)
    model = imported(save_actor(tmp_path, pose_rep=representation)[1])
    angles = torch.linspace(0.1, 6, 16 * 24).reshape(16, 24, 1)  # past half a turn too
    axes = nn.functional.normalize(torch.randn(16, 24, 3), dim=-1)
    clips = {"poses": [(angles * axes).flatten(1).numpy()], "joints3D": [axes.numpy()], "y": [0]}
    (tmp_path / "clips.pkl").write_bytes(pickle.dumps(clips))
    source = Windows(MotionDataConfig(path=tmp_path / "clips.pkl", frames=16), model.config, "all")
    features = source.collate([source.window(0, torch.arange(16).numpy())]).features
    quaternions = torch.cat([(angles / 2).cos(), (angles / 2).sin() * axes], dim=-1)
    expected = quaternions if representation == "rotquat" else angles * axes
    assert_same(features[0].unflatten(1, (25, width))[:, :24], expected)
