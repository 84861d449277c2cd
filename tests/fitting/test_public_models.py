"""transformers and peft models: their tokens are counted, and they are exported."""

import pytest
import torch

import dalsegno
from dalsegno import InputError
from tests.fitting.plain import fit
from tests.fitting.test_scores import pad, sentences

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")


def gpt2():
    dropouts = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=8, vocab_size=20, **dropouts)
    return transformers.GPT2LMHeadModel(config)


def tagger():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 20}
    dropouts = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], 0.0)
    config = transformers.BertConfig(**sizes, **dropouts, intermediate_size=8, num_labels=20)
    return transformers.BertForTokenClassification(config)


def adapter(**options):
    return peft.LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True, **options)


def injected():
    model = gpt2()
    model.add_adapter(adapter())
    return model


MODELS = {
    "causal": gpt2,
    "tagger": tagger,
    "lora": lambda: peft.get_peft_model(gpt2(), adapter(task_type="CAUSAL_LM")),
    "injected": injected,
}


def collate(rows):
    labels = pad(rows)
    return {"input_ids": labels.clamp(min=0), "attention_mask": labels >= 0, "labels": labels}


def with_model(build):
    return lambda: {
        "model": build(),
        "dataset": sentences(32, 0),
        "val": sentences(21, 1),
        "collate": collate,
        "loss": lambda model, batch: model(**batch),
        "overrides": {"train.micro_batch_size": 3, "optim.model.lr": 0.05},
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_loss_is_for_each_token_and_the_export_gives_it_too(tmp_path, name):
    status, given = fit(with_model(MODELS[name]), tmp_path / "run")
    model, batch = given["model"].eval(), collate(given["val"])
    assert status["metrics"]["loss"] == pytest.approx(model(**batch).loss.item(), abs=1e-6)
    parameters = sum(each.numel() for each in model.parameters())
    assert f"with {parameters:,} parameters" in (tmp_path / "run/model/README.md").read_text()

    folder = dalsegno.export(tmp_path / "run", format="transformers", out=tmp_path / "exported")
    kind = "AutoModelForTokenClassification" if name == "tagger" else "AutoModelForCausalLM"
    exported = getattr(transformers, kind).from_pretrained(folder)
    assert not list(folder.glob("adapter*"))
    torch.testing.assert_close(exported(**batch).logits, model(**batch).logits)


def test_a_loss_of_ones_own_is_not_taken_for_the_models(tmp_path):
    def loss(model, batch):
        return model(**batch).logits[:, 0].square().mean()

    # Nothing is weighed until the amendment, so that is when it must be found out.
    fit(with_model(gpt2), tmp_path, loss=loss, steps=1, val=None, overrides={})
    status, given = fit(with_model(gpt2), tmp_path, loss=loss, steps=2, amend=True)
    expected = loss(given["model"].eval(), collate(given["val"])).item()
    assert status["metrics"]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_pretrained_model_is_compared_with_its_start(tmp_path, capsys):
    gpt2().save_pretrained(tmp_path / "start")
    setup = with_model(lambda: transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "start"))
    with pytest.raises(InputError, match="validation items are training items too"):
        fit(setup, tmp_path / "run", val=sentences(32, 0)[:8])
    keys = {"train.micro_batch_size": 3, "optim.model.lr": 5, "validate.patience": 1}
    status, given = fit(setup, tmp_path / "harmed", overrides=keys)
    assert (status["exported_step"], status["metrics"]) == (0, status["initial_metrics"])
    torch.testing.assert_close(given["model"].state_dict(), setup()["model"].state_dict())
    assert "starting weights" in capsys.readouterr().err
    status, _ = fit(setup, tmp_path / "run", overrides={"train.micro_batch_size": 3})
    assert f"Validation loss: {status['changes']['loss']['summary']}" in capsys.readouterr().err


def test_what_cannot_be_exported(tmp_path):
    def replaced():
        model = gpt2()
        model.transformer.h[0].mlp.act = torch.nn.Tanh()
        return model

    for name, setup, message in [("a", dict, "a Net"), ("b", with_model(replaced), "other layers")]:
        fit(setup, tmp_path / name, steps=1)
        with pytest.raises(InputError, match=message):
            dalsegno.export(tmp_path / name, format="transformers", out=tmp_path / "exported")
        assert not (tmp_path / "exported").exists()
