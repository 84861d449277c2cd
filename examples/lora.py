"""Fine-tunes distilgpt2 with LoRA on Python's own help texts. It needs `dalsegno[pretrained]`.

The loss is a mean over tokens, which `fit` counts in `labels`. The frozen weights are stored once.
Afterwards: dalsegno export runs/lora --format transformers --out models/lora
"""

from pydoc_data.topics import topics

import peft
import torch
import transformers

import dalsegno

NAME = "distilbert/distilgpt2"


def paragraphs(tokenizer):
    """Each once, as some topics repeat others."""
    texts = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    unique = dict.fromkeys(tuple(tokenizer(text[:500]).input_ids[:64]) for text in texts)
    return [list(tokens) for tokens in unique if len(tokens) >= 8]


def collate(rows):
    labels = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": labels >= 0, "labels": labels}


def loss(model, batch):
    return model(**batch)


def arguments():
    torch.manual_seed(0)
    # Dropout draws for each micro-batch. Without it, their size changes only the rounding.
    base = transformers.AutoModelForCausalLM.from_pretrained(
        NAME, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0
    )
    adapter = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(base, adapter)
    rows = paragraphs(transformers.AutoTokenizer.from_pretrained(NAME))
    train, val = rows[:-100], rows[-100:]
    return {
        "model": model,
        "dataset": train,
        "val": val,
        "loss": loss,
        "collate": collate,
        "lengths": [len(row) for row in train],
        "optimizer": torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3),
        "steps": 100,
        "batch_size": 8,
        "overrides": {"validate.every": 25},
    }


if __name__ == "__main__":
    print(dalsegno.fit(**arguments(), out="runs/lora")["metrics"])
