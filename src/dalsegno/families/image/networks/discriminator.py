"""The PatchGAN discriminator (Isola et al., 2017): one score for each overlapping patch."""

from torch import Tensor, nn

from dalsegno.families.image.config.vqgan import DiscriminatorConfig

_WIDEST_MULTIPLIER = 8


class PatchDiscriminator(nn.Sequential):
    """(batch, 3, size, size) -> (batch, 1, patches, patches)"""

    def __init__(self, config: DiscriminatorConfig) -> None:
        widths = [config.width * min(2**n, _WIDEST_MULTIPLIER) for n in range(config.layers + 1)]
        layers: list[nn.Module] = [nn.Conv2d(3, widths[0], 4, 2, padding=1), nn.LeakyReLU(0.2)]
        for number, width in enumerate(widths[1:], start=1):
            stride = 2 if number < config.layers else 1
            layers += [
                nn.Conv2d(widths[number - 1], width, 4, stride, padding=1, bias=False),
                # It only ever runs in training, so running statistics would never be read.
                nn.BatchNorm2d(width, track_running_stats=False),
                nn.LeakyReLU(0.2),
            ]
        super().__init__(*layers, nn.Conv2d(widths[-1], 1, 4, padding=1))
        self.clips_input = config.clip_input
        for layer in self:
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.02)
            elif isinstance(layer, nn.BatchNorm2d):
                nn.init.normal_(layer.weight, mean=1.0, std=0.02)

    def forward(self, pictures: Tensor) -> Tensor:
        return super().forward(pictures.clamp(-1, 1) if self.clips_input else pictures)
