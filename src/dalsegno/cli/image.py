"""`dalsegno image`: makes pictures from prompts, and shows what a VQGAN keeps of a picture."""

from pathlib import Path
from typing import Any

from cyclopts import App

from dalsegno.cli.common import Device, Job, Json, Place, print_json, print_table
from dalsegno.errors import InputError
from dalsegno.outputs import NEW_JOB, require_folder

app = App(
    name="image",
    help="""Generate pictures from prompts, or pass pictures through a VQGAN.

Example: dalsegno image generate runs/dalle "red heart" --out pictures
""",
)


@app.command
def generate(
    model: Path,
    /,
    *prompts: str,
    out: Path,
    count: int = 4,
    seed: int = 0,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float = 1.0,
    guidance: float | None = None,
    prime: Path | None = None,
    prime_share: float = 0.4375,
    complete: bool = False,
    clip: str | None = None,
    candidates: int | None = None,
    batch_size: int = 16,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Make pictures for each prompt, and a contact sheet of them.

    Example: dalsegno image generate runs/dalle "red heart" "grinning face" --out pictures

    Args:
        model: A DALL-E run or model folder.
        prompts: What to draw, each in quotes. None for a model that learned from no captions.
        out: A folder. Files that are already in it are kept.
        count: Pictures for each prompt.
        seed: The same seed gives the same pictures.
        temperature: Below 1 is safer, above 1 more varied. 0 takes the likeliest code.
            By default the model's own.
        top_k: Draw only from this many of the likeliest codes.
        top_p: Draw only from the likeliest codes that together have this probability.
        guidance: How hard to follow the prompt. 1 is plain sampling and 0 ignores the prompt.
            By default the model's own.
        prime: Keep the top of this picture, and draw the rest.
        prime_share: The share of its codes to keep.
        complete: Let the model finish each prompt before it draws. Not with a text encoder.
        clip: Keep the pictures that this CLIP model likes best: a Hugging Face name or a folder.
        candidates: Pictures for each prompt that CLIP chooses from. By default 4 times the count.
        batch_size: Pictures that are made at once.
    """
    from dalsegno.engine.load.loading import load_model_of_kind
    from dalsegno.families.image.infer.outputs import save_generated
    from dalsegno.families.image.models.dalle import Dalle

    require_folder(out)
    dalle = load_model_of_kind(model, Dalle, device)
    if not (prompts or dalle.is_unconditional):
        raise InputError("no prompt was given", remedy='Add one after the model, like "red heart".')
    rows = dalle.generate(
        *prompts,
        count=count,
        seed=seed,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        guidance=guidance,
        prime=prime,
        prime_share=prime_share,
        complete=complete,
        clip=clip,
        candidates=candidates,
        batch_size=batch_size,
    )
    _print_pictures(save_generated(out, prompts or [""], rows), as_json)


@app.command
def reconstruct(
    model: Path,
    /,
    *pictures: Place,
    out: Path,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Turn pictures into codes and back, to see what the VQGAN keeps.

    Example: dalsegno image reconstruct runs/vqgan photos --out reconstructed

    Args:
        model: A VQGAN or DALL-E run or model folder.
        pictures: Pictures, or anything that --data takes.
        out: A folder. New files take the next free numbers, unless an option below is given.
    """
    if not pictures:
        raise InputError("no picture was given", remedy="Add a file or a folder after the model.")
    from dalsegno.engine.environment import choose_device
    from dalsegno.families.image.infer.outputs import save_reconstructions
    from dalsegno.families.image.models.dalle import load_vqgan

    vqgan = load_vqgan(model).to(choose_device(device))
    result = save_reconstructions(out, vqgan, pictures, job=job)
    _print_pictures(result, as_json)


def _print_pictures(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    if pictures := result["pictures"]:
        print_table(list(pictures[0]), [list(picture.values()) for picture in pictures])
        print(f"Contact sheet: {result['contact_sheet']}")
    if not pictures or result.get("skipped"):
        print(f"Wrote {len(pictures):,} pictures ({result['skipped']:,} done before)")
