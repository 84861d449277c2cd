"""Whisper: transcription and translation."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from dalsegno.config.networks import LoraConfig
from dalsegno.engine.contract.model import Model
from dalsegno.engine.export import OnnxGraph
from dalsegno.engine.load.loading import require_kind
from dalsegno.errors import InputError
from dalsegno.families.speech.data.whisper_text import WhisperText
from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.pretrained_encoder import PretrainedEncoder
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.models.runtimes import faster_whisper, whisper_cpp
from dalsegno.families.speech.models.transcribing.transcriber import Search
from dalsegno.families.speech.models.transcribing.whisper_decoder import WhisperDecoder
from dalsegno.families.speech.models.transcribing.whisper_search import loop_length
from dalsegno.pretrained import lora
from dalsegno.pretrained.holder import HuggingFaceModel, public_provenance
from dalsegno.pretrained.library import quiet_transformers, reading
from dalsegno.pretrained.networks import HuggingFaceConfig
from dalsegno.pretrained.speech.base import PassOptions, architecture_class, with_preprocessor
from dalsegno.pretrained.speech.whisper import attend_by_counts

logger = logging.getLogger(__name__)

Task = Literal["transcribe", "translate"]

_PRUNED_DECODER = 4
"""A decoder this many times shallower than its encoder was trained anew, on transcription alone."""
_GENERATION_KEYS = ("forced_decoder_ids", "suppress_tokens", "begin_suppress_tokens")


class WhisperConfig(HuggingFaceConfig):
    adapters: LoraConfig | None = None

    @property
    def generation(self) -> dict[str, Any]:
        return json.loads(self.files.get("generation_config.json", "{}"))

    def with_generation(self, settings: Mapping[str, Any]) -> Self:
        files = {**self.files, "generation_config.json": json.dumps(settings, indent=2)}
        return self.model_copy(update={"files": files})


class Whisper(PretrainedEncoder, Recognizer):
    """`language` is a code such as `fr`, or None if it is detected. See `set_prompt`.

    >>> dalsegno.load("openai/whisper-tiny").transcribe("talk.flac").text
    """

    config: WhisperConfig
    sidecars = HuggingFaceModel.sidecars
    architecture: Any
    window_samples: int

    def __init__(self, config: HuggingFaceConfig, network: Any = None) -> None:
        super().__init__(WhisperConfig(**dict(config)), network)
        if self.config.adapters is not None:
            lora.add_adapters(self.network, self.config.adapters, self.adaptable_layers())
        attend_by_counts(layer.encoder_attn for layer in self.network.model.decoder.layers)
        self.longest_clip = self.window_samples
        self.language: str | None = self.config.generation.get("language")
        self.task: Task = self.config.generation.get("task") or "transcribe"

    @property
    def stack(self) -> Any:
        return self.network.model.encoder

    @classmethod
    def with_dropout(cls, config: Any, probability: float) -> Any:
        """The decoder has the encoder's settings."""
        dropouts = architecture_class("WhisperEncoder").dropouts
        return config.with_settings(**dict.fromkeys(dropouts, probability))

    @cached_property
    def text(self) -> WhisperText:
        remedy = "Save Whisper's tokenizer beside the model."
        with self.sidecar_folder() as folder, reading(str(folder), remedy) as transformers:
            tokenizer = transformers.WhisperTokenizer.from_pretrained(folder).backend_tokenizer
            sizes = self.network.config.max_target_positions, self.network.config.vocab_size
            return WhisperText(tokenizer, self.config.generation, *sizes)

    @classmethod
    def from_transformers(cls, folder: Path, settings: Mapping[str, Any], name: str) -> Any:
        """Without a tokenizer beside it, the model is only an encoder."""
        if not any((folder / file).is_file() for file in ("tokenizer.json", "vocab.json")):
            return PretrainedEncoder.from_transformers(folder, settings, name)
        whole = {**settings, "architectures": ["WhisperForConditionalGeneration"]}
        held = HuggingFaceModel.from_transformers(folder, whole, name)
        with reading(name, "Save its generation_config.json again."):
            model = cls(held.config, held.network)
            model = cls(model._with_stated_prompt(), held.network)
        model.provenance = public_provenance(model, "speech/whisper", name)
        return model.eval()

    def _with_stated_prompt(self) -> WhisperConfig:
        """Older checkpoints state the prompt as tokens, and some do so in `config.json`."""
        settings, stated = self.config.settings, self.config.generation
        generation = {key: settings[key] for key in _GENERATION_KEYS if settings.get(key)}
        generation |= {key: value for key, value in stated.items() if value is not None}
        if "language" not in generation and "task" not in generation:
            forced = generation.get("forced_decoder_ids", [])
            generation |= self.text.read_prompt(token for _, token in forced)
        return self.config.with_generation(generation)

    def set_prompt(
        self, language: str | None = None, task: Task | None = None, *, to_learn: bool = False
    ) -> None:
        """Set the language (a code, a name or `auto`) and the task. None changes nothing.

        >>> whisper.set_prompt("French", "translate")
        """
        settings = self.network.config
        is_pruned = settings.decoder_layers * _PRUNED_DECODER <= settings.encoder_layers
        has_learned = to_learn or self.config.generation.get("task") == "translate"
        if task == "translate" and is_pruned and not has_learned:
            raise InputError(
                "its short decoder, like large-v3-turbo's, was never trained to translate",
                path=self.location,
                remedy="Use a whole one, such as openai/whisper-large-v3.",
            )
        if task == "translate" and not self.text.languages:
            raise InputError(
                "the model knows only English, so it cannot translate",
                path=self.location,
                remedy="Use a multilingual one, such as openai/whisper-small.",
            )
        if language is not None:
            self.language = None if language == "auto" else self.text.language_code(language)
        self.task = task or self.task

    def bare_encoder(self) -> Backbone:
        return PretrainedEncoder(self._encoder_config(), self.merged().stack).eval()

    def merged(self) -> "Whisper":
        """The same model, with any LoRA adapters added into its weights."""
        if self.config.adapters is None:
            return self
        plain = self.config.model_copy(update={"adapters": None})
        return Whisper(plain, lora.merged(self.network)).eval()

    def weights_from(self, origin: Model) -> Mapping[str, Tensor]:
        return lora.under_adapters(require_kind(origin, Whisper).merged().state_dict(), self)

    def layers(self) -> Sequence[nn.Module]:
        return [*self.stack.layers, *self.network.model.decoder.layers]

    def encode_window(
        self, waveforms: Tensor, masked: Tensor | None = None, *, thin: bool
    ) -> Tensor:
        """What the decoder attends to, for one window. With `thin`, its padding is thinned."""
        if not thin:
            return self.run(waveforms, None, masked).output
        return self.architecture.run_thinned(waveforms, masked, PassOptions(self.layer_drop))

    def decoder_states(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        """(batch, tokens, width), from the encoder's output and the tokens so far."""
        decoder = self.network.model.decoder
        return decoder(input_ids=tokens, encoder_hidden_states=encoded, use_cache=False)[0]

    def logits(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        """(batch, tokens, vocabulary)"""
        return self.network.proj_out(self.decoder_states(encoded, tokens))

    def with_languages(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        """Rows that begin with a prompt, with the likeliest language where it names none."""
        with torch.no_grad():
            known = torch.tensor(list(self.text.languages.values()), device=encoded.device)
            logits = self.logits(encoded, tokens[:, :1])[:, 0]
        likeliest = known[logits[:, known].argmax(-1)]
        spoken = torch.where(tokens[:, 1] == self.text.start, likeliest, tokens[:, 1])
        return torch.cat([tokens[:, :1], spoken[:, None], tokens[:, 2:]], dim=1)

    def continuations(
        self, encoded: Tensor, prompts: Tensor, most_tokens: int | None = None
    ) -> list[list[int]]:
        """The tokens of the text after each prompt. Loops are cut, as `transcribe` cuts them."""
        text, generation, first = self.text, self.config.generation, prompts.shape[1]

        def has_looped(rows: Tensor, *_: Any, **__: Any) -> Tensor:
            return rows.new_tensor([loop_length(row) for row in rows[:, first:].tolist()]) > 0

        with quiet_transformers() as transformers:
            settings = transformers.GenerationConfig(
                **self._decoding(most_tokens),
                suppress_tokens=generation.get("suppress_tokens") or [],
                begin_suppress_tokens=generation.get("begin_suppress_tokens") or [],
                decoder_start_token_id=text.start,
                eos_token_id=text.end,
                pad_token_id=text.end,
            )
            # Whisper's own `generate` adds a loop over time stamps.
            rows = transformers.GenerationMixin.generate(
                self.network,
                encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoded),
                decoder_input_ids=prompts,
                generation_config=settings,
                stopping_criteria=transformers.StoppingCriteriaList([has_looped]),
            )
        written = ([each for each in row if each < text.end] for row in rows.tolist())
        return [row[: len(row) - loop_length(row)] for row in written]

    def decoder(self, search: Search) -> WhisperDecoder:
        return WhisperDecoder(self, search)

    def costly_parts(self) -> Sequence[nn.Module]:
        return [self.network]

    def save_pretrained(self, folder: Path) -> None:
        """With the language, the task and the decoding that `transcribe` uses."""
        plain, text = self.merged(), self.text
        generation = {**self.config.generation, **self._decoding()}
        for key in ("forced_decoder_ids", "max_length", "language", "task", "_from_model_config"):
            generation.pop(key, None)
        generation |= {"decoder_start_token_id": text.start, "eos_token_id": text.end}
        generation |= {"no_timestamps_token_id": text.prompt(None, self.task)[-1]}
        generation |= {"is_multilingual": bool(text.languages)}
        if text.languages:
            languages = {f"<|{code}|>": token for code, token in text.languages.items()}
            generation |= {"lang_to_id": languages, "task_to_id": text.tasks, "task": self.task}
            if self.language is not None:
                generation["language"] = text.language_code(self.language)
        config = plain.config.with_generation(generation)
        if not config.preprocessing:
            config.files.update(self._encoder_config().files)
        HuggingFaceModel(config, plain.network).save_pretrained(folder)

    def runtime_exports(self) -> Mapping[str, Callable[[Path], None]]:
        return {each.NAME: partial(each.export, self) for each in (faster_whisper, whisper_cpp)}

    def onnx_graphs(self) -> Mapping[str, OnnxGraph]:
        logger.warning(
            "The ONNX file holds Whisper's encoder alone, and gives features, not text. To "
            "transcribe elsewhere, use --format faster-whisper or whisper.cpp."
        )
        graph = super().onnx_graphs()["model"]
        return {"model": replace(graph, metadata={**graph.metadata, "holds": "the encoder alone"})}

    def _encoder_config(self) -> HuggingFaceConfig:
        encoder = HuggingFaceConfig(architecture="WhisperEncoder", settings=self.config.settings)
        return with_preprocessor(encoder, {})

    def _decoding(self, most_tokens: int | None = None) -> dict[str, Any]:
        most = min(most_tokens or self.text.most_tokens, self.text.most_tokens)
        return {"num_beams": 1, "do_sample": False, "max_new_tokens": most}

    def alignment_heads(self) -> list[list[int]]:
        """Those that the checkpoint names, or else all in the upper half of the decoder."""
        settings = self.network.config
        upper = range(settings.decoder_layers // 2, settings.decoder_layers)
        every = [[each, head] for each in upper for head in range(settings.decoder_attention_heads)]
        named = self.config.generation.get("alignment_heads") or []
        return [pair for pair in named if pair[0] < settings.decoder_layers] or every
