"""Checkpoints such as MMS, which hold an adapter and a vocabulary for each of many languages."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dalsegno import hub
from dalsegno.errors import InputError, suggest


def load_language(
    network: Any, folder: Path, files: Mapping[str, str], name: str
) -> dict[str, str]:
    """Give a CTC network the language that ends its name, as in `facebook/mms-1b-all#fra`.

    Returns the tokenizer's `files`, set to that language.
    """
    source, language = hub.split_language(name)
    vocabularies = json.loads(files.get("vocab.json", "{}"))
    known = [code for code, tokens in vocabularies.items() if isinstance(tokens, dict)]
    is_remote = hub.is_hub_name(source)
    if language is None:
        # Without the adapters' files, it was saved for one language, which its tokenizer names.
        if len(known) > 1 and (is_remote or any(folder.glob("adapter.*"))):
            raise InputError(
                f"it transcribes {len(known):,} languages, one at a time, and none is chosen",
                path=name,
                remedy=f"End the name in one of its codes, as in {name}#{known[0]}.",
            )
        return dict(files)
    if language not in known:
        remedy = suggest(language, known) if known else "Leave out the # and what follows."
        raise InputError(f"it has no adapter for {language!r}", path=source, remedy=remedy)
    settings = json.loads(files.get("tokenizer_config.json", "{}"))
    adapter = f"adapter.{language}.safetensors"
    if is_remote:
        hub.download_files(source, [adapter])
    if (folder / adapter).is_file() or settings.get("target_lang") != language:
        network.load_adapter(language, use_safetensors=True, local_files_only=True)
    # The added tokens are numbered for the language that the tokenizer was saved with.
    settings |= {"target_lang": language, "added_tokens_decoder": {}}
    return {**files, "tokenizer_config.json": json.dumps(settings), "added_tokens.json": "{}"}
