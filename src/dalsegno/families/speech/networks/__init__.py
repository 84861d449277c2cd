"""The networks: an encoder, whose states are the features, and the head that trained it."""

from torch import nn

from dalsegno.families.speech.config import networks as configs
from dalsegno.families.speech.networks.blind_spot import BlindSpot
from dalsegno.families.speech.networks.conformer import Conformer, RandomCodeHead
from dalsegno.families.speech.networks.encoder import Encoder
from dalsegno.families.speech.networks.quantizer import PredictionHead
from dalsegno.families.speech.networks.recurrent import Recurrent
from dalsegno.families.speech.networks.transformer import ReconstructionHead, Transformer
from dalsegno.families.speech.networks.waveform import TeacherHeads, Waveform


def build_networks(config: configs.EncoderConfig) -> tuple[Encoder, nn.Module]:
    network, target_width = config.network, config.target_width
    match network:
        case configs.TransformerConfig():
            return Transformer(network), ReconstructionHead(network, target_width)
        case configs.ConformerConfig():
            return Conformer(network), RandomCodeHead(network, target_width, config.code_width)
        case configs.WaveformConfig():
            return Waveform(network), TeacherHeads(network.width, target_width, config.target_count)
        case configs.RecurrentConfig():
            encoder: Encoder = Recurrent(network)
        case configs.BlindSpotConfig():
            encoder = BlindSpot(network)
    return encoder, PredictionHead(network.width, target_width, network.quantizer)
