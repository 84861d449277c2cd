import json

import pytest
import torch
from tokenizers.processors import TemplateProcessing

from dalsegno.families.image.data.text import train_tokenizer


def write_preprocessing(folder):
    settings = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="session")
def resnet_folder(tmp_path_factory):
    """A small ResNet with random weights, saved as Hugging Face saves one."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("resnet")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    torch.manual_seed(0)
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    return write_preprocessing(folder)


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    """The same for CLIP, with a tokenizer."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("clip")
    words = train_tokenizer(["red circle"], 270)
    words.add_special_tokens(["<end>"])
    end = ("<end>", words.token_to_id("<end>"))
    words.post_processor = TemplateProcessing("$A <end>", special_tokens=[end])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<end>")
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    shape["num_attention_heads"] = 1
    text = {"vocab_size": 300, "eos_token_id": tokenizer.pad_token_id, "bos_token_id": 0}
    config = transformers.CLIPConfig(
        text_config={**shape, **text},
        vision_config={**shape, "image_size": 32, "patch_size": 16},
        projection_dim=4,
    )
    torch.manual_seed(0)
    transformers.CLIPModel(config).save_pretrained(folder)
    return write_preprocessing(folder)
