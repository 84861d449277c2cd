"""ACTOR's encoders and decoders.

An encoder takes (batch, frames, features) poses, (batch,) action numbers and a (batch, frames)
mask that is true on real frames, and gives the latent code's mean and log-variance. A decoder
takes (batch, width) codes, the actions and the mask, and gives poses.
"""

from torch import nn

from dalsegno.families.motion.config.actor import ActorConfig
from dalsegno.families.motion.networks import baselines, transformer


def build_networks(config: ActorConfig, features: int) -> tuple[nn.Module, nn.Module]:
    encoders = {
        "transformer": transformer.Encoder,
        "gru": baselines.GruEncoder,
        "fc": baselines.DenseEncoder,
    }
    decoders = {
        "transformer": transformer.Decoder,
        "gru": baselines.GruDecoder,
        "fc": baselines.DenseDecoder,
    }
    return encoders[config.encoder](config, features), decoders[config.decoder](config, features)
