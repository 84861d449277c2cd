"""How DALL-E models do on captions that they were not trained on.

    python -m benchmarks.image_held_out DATA MODEL... [--split val] [--sheet pictures.png]

For each model it prints the image cross-entropy over all captions of the split, and over those
with a word that no training caption has. The sheet shows what the last model draws.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.data.corpus import Corpus
from dalsegno.engine.load.loading import load_model_of_kind
from dalsegno.families.image.config.common import PictureData
from dalsegno.families.image.data.captions import captions_of, open_captioned
from dalsegno.families.image.data.pictures import read_view
from dalsegno.families.image.models.dalle import Dalle
from dalsegno.media.images.files import contact_sheet, write_picture

SHEET_ROWS = 8
PICTURES_IN_A_ROW = 3


def words(caption: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", caption.lower()))


def cross_entropies(model: Dalle, corpus: Corpus) -> Tensor:
    """Nats for each code, for every caption of every picture."""
    scores = []
    for item in corpus:
        pixels = read_view(item, model.config.vqgan.picture_size).numpy()
        text = [model.tokens.padded(caption) for caption in captions_of(item, None)]
        if model.text_encoder is not None:
            text = [model.text_features(row) for row in text]
        codes = model.vqgan.network.encode(pixels).flatten().expand(len(text), -1)
        _, logits = model.transformer(torch.stack(text), codes)
        scores.append(functional.cross_entropy(logits.mT, codes, reduction="none").mean(1))
    return torch.cat(scores)


def sheet(model: Dalle, train: Corpus, held_out: Corpus) -> np.ndarray:
    """Evenly spaced captions: the real picture, then each drawn one and its nearest in training."""
    size = model.config.vqgan.picture_size
    known = torch.stack([read_view(item, size) for item in train])
    vectors = known.flatten(1).float()
    rows = []
    for number in range(SHEET_ROWS):
        item = held_out[(2 * number + 1) * len(held_out) // (2 * SHEET_ROWS)]
        caption, pictures = captions_of(item, None)[0], [read_view(item, size).numpy()]
        for made in model.generate(caption, count=PICTURES_IN_A_ROW, seed=number)[0]:
            distances = torch.cdist(torch.from_numpy(made.pixels).view(1, -1).float(), vectors)
            pictures += [made.pixels, known[distances.argmin()].numpy()]
        rows.append((caption, pictures))
    return contact_sheet(rows, headings=["held out", *["generated", "nearest"] * PICTURES_IN_A_ROW])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--sheet", type=Path)
    arguments = parser.parse_args()

    data = PictureData(path=arguments.data)
    train, held_out = open_captioned(data, "train"), open_captioned(data, arguments.split)
    seen = {word for item in train for text in captions_of(item, None) for word in words(text)}
    captions = [caption for item in held_out for caption in captions_of(item, None)]
    is_new = torch.tensor([not words(caption) <= seen for caption in captions])
    print(f"{int(is_new.sum())} of {len(captions)} captions have an unseen word.")
    for path in arguments.models:
        model = load_model_of_kind(path, Dalle)
        scores = cross_entropies(model, held_out)
        print(f"{path}: {scores.mean():.3f} on all, {scores[is_new].mean():.3f} on those")
    if arguments.sheet:
        write_picture(arguments.sheet, sheet(model, train, held_out))


if __name__ == "__main__":
    main()
