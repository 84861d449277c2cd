"""The commands that use a motion model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from dalsegno.cli.common import Device, Json, Overwrite, format_value, print_json, print_table
from dalsegno.errors import InputError

if TYPE_CHECKING:
    from dalsegno.media.motion.poses import Motion

Axis = Literal["y", "z", "x", "-y", "-z", "-x"]

app = App(
    name="motion",
    help="""Generate skeletal animations, put them on a character, and draw them.

Example: dalsegno motion generate runs/actor kick --seconds 3 --out motions
""",
)


@app.command
def generate(
    model: Path,
    action: str,
    /,
    *then: str,
    out: Path,
    seconds: float | None = None,
    count: int = 1,
    seed: int = 0,
    spread: float = 1.0,
    interpolate: bool = False,
    lock_feet: bool = False,
    loop: bool = False,
    in_place: bool = False,
    path: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    character: Path | None = None,
    joints: Path | None = None,
    gif: Annotated[bool, Parameter(negative="--no-gif")] = True,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Make new motions of an action or a sequence of actions, as BVH, .npz and GIF files.

    Example: dalsegno motion generate runs/actor kick --seconds 3 --count 4 --out motions

    Args:
        model: A run or a model folder.
        action: One of the actions that the model was trained on, or ACTION:SECONDS.
        then: The actions that follow it, as in walk:3 kick:1.5 walk:2.
        out: A folder. Files that are already in it are kept.
        seconds: For an action that states none. By default as long as the training windows.
        count: How many motions to make.
        seed: The same seed gives the same motions.
        spread: Scales the latent codes. Less than 1 gives more typical motions.
        interpolate: Make the --count motions lead from one latent code to another.
        lock_feet: Hold each foot still while it is on the floor.
        loop: Make a cycle, whose last frame is its first again.
        in_place: Take the travel out of a loop.
        path: Points on the floor to pass, as X,Z in metres: "0,0 0,4 3,4". It locks the feet.
        character: A rigged .glb file. Also write it with each motion as an animation.
        joints: A YAML file of CHARACTER'S JOINT: CLIP'S JOINT, which overrides the match.
        gif: Also draw each motion.
    """
    from dalsegno.engine.load.loading import load_model_of_kind
    from dalsegno.families.motion.models.actor import Actor
    from dalsegno.families.motion.models.routes import parse_path
    from dalsegno.families.motion.models.sequences import parse_parts

    if joints and not character:
        raise InputError("--joints pairs the joints of a character", remedy="Add --character.")
    if in_place and not loop:
        raise InputError("only a loop can stay in place", remedy="Add --loop.")
    if interpolate + loop + (path is not None) > 1:
        cause = "--interpolate, --loop and --path do not go together"
        raise InputError(cause, remedy="Choose one of them.")
    points = None if path is None else parse_path(path)
    actor = load_model_of_kind(model, Actor, device)
    rig = None if character is None else actor.character(character, joints)
    parts = parse_parts([action, *then], actor.actions)
    options: dict[str, Any] = {"count": count, "seed": seed, "spread": spread}
    if loop or points is not None:
        if len(parts) != 1:
            raise InputError("a loop or a path takes one action", remedy="Name one action alone.")
        action, seconds = parts[0].action, seconds if parts[0].seconds is None else parts[0].seconds
        if points is None:
            motions = actor.generate_loop(
                action, seconds, in_place=in_place, lock_feet=lock_feet, **options
            )
        else:  # it is the character that must keep to the path, whatever its size
            scale = 1 if rig is None else rig.scale
            points = [(x / scale, z / scale) for x, z in points]
            motions = actor.generate_along(action, points, seconds, **options)
    elif parts == [(action, None)]:
        motions = actor.generate(
            action, seconds, interpolate=interpolate, lock_feet=lock_feet, **options
        )
    elif interpolate:
        raise InputError("a sequence cannot be interpolated", remedy="Name one action alone.")
    else:
        timed = [(name, seconds if own is None else own) for name, own in parts]
        motions = actor.generate_sequence(timed, lock_feet=lock_feet, **options)
        action = " ".join(name for name, _ in parts)
    files = actor.save(motions, out, action, gif=gif, character=rig)
    _print_motions(motions[0], files, {"action": action, **(rig.report() if rig else {})}, as_json)


@app.command
def inbetween(
    model: Path,
    first: Path,
    second: Path,
    /,
    *,
    seconds: float,
    out: Path,
    action: str | None = None,
    count: int = 1,
    seed: int = 0,
    gif: Annotated[bool, Parameter(negative="--no-gif")] = True,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Make a motion from the last frame of one BVH file to the first frame of another.

    Example: dalsegno motion inbetween runs/actor walk.bvh kick.bvh --seconds 1 --out motions

    Args:
        model: A run or a model folder.
        first: A clip or a single pose, on the rig that the model was trained on.
        second: The clip or the pose to arrive at.
        seconds: The time from the one to the other.
        out: A folder. Files that are already in it are kept.
        action: What to do in between. By default the action that fits best.
        count: How many motions to make.
        seed: The same seed gives the same motions.
        gif: Also draw each motion.
    """
    from dalsegno.engine.load.loading import load_model_of_kind
    from dalsegno.families.motion.infer.clips import inbetween_files
    from dalsegno.families.motion.models.actor import Actor

    actor = load_model_of_kind(model, Actor, device)
    motions = inbetween_files(actor, first, second, seconds, action=action, count=count, seed=seed)
    _print_motions(motions[0], actor.save(motions, out, "inbetween", gif=gif), {}, as_json)


@app.command
def retarget(
    file: Path,
    /,
    *,
    character: Path,
    out: Path,
    joints: Path | None = None,
    up_axis: Axis | None = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Put a BVH file's motion on a rigged glTF character. It needs no model.

    Example: dalsegno motion retarget walk.bvh --character hero.glb --out hero-walk.glb

    Args:
        file: A BVH file of a humanoid.
        character: A .glb file with a skinned humanoid.
        out: The .glb file to write: the character, with the motion as an animation.
        joints: A YAML file of CHARACTER'S JOINT: CLIP'S JOINT, which overrides the match.
        up_axis: The clip's. By default y, unless the figure plainly stands along another axis.
    """
    from dalsegno.families.motion.infer.clips import retarget_file

    match: dict[str, Any] = retarget_file(
        file, character, out, joints=joints, up_axis=up_axis, overwrite=overwrite
    ).report()
    if as_json:
        print_json({"glb": out, **match})
    else:
        print_table(["character", "clip"], list(match["matched"].items()))
        _print_unmatched(match)
        print(f"Wrote {out}")


@app.command
def render(
    file: Path,
    /,
    *,
    out: Path,
    start: float = 0,
    up_axis: Axis | None = None,
    pixels: int = 320,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Draw up to a minute of a BVH file as an animated GIF.

    Example: dalsegno motion render clips/walk/01.bvh --out walk.gif

    Args:
        file: Any BVH file.
        out: The GIF to write.
        start: The second to start at.
        up_axis: By default y, unless the figure plainly stands along another axis.
        pixels: The picture's width and height.
    """
    from dalsegno.families.motion.infer.clips import render_file

    animation = render_file(
        file, out, start=start, up_axis=up_axis, pixels=pixels, overwrite=overwrite
    )
    if as_json:
        timing = {"frames": len(animation.frames), "frame_rate": animation.frames_per_second}
        print_json({"gif": out, **timing})
    else:
        print(f"Wrote {out}")


def _print_unmatched(match: dict[str, Any]) -> None:
    for owner in ("character", "clip"):
        if names := match.get(f"unmatched_in_{owner}"):
            print(f"Unmatched in the {owner}: {format_value(names)}")


def _print_motions(
    first: "Motion", files: list[dict[str, Path]], facts: dict[str, Any], as_json: bool
) -> None:
    if as_json:
        print_json(
            {**facts, "frames": len(first), "frame_rate": first.frame_rate, "motions": files}
        )
    else:
        _print_unmatched(facts)
        print_table(list(files[0]), [list(each.values()) for each in files])
