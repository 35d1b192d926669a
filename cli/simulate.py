"""`subframes simulate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from subframes.cli.common import options
from subframes.errors import InputError


def _rig(text: str, **settings: Any) -> Any:
    return Option(help=text, rich_help_panel="The rig", show_default=False, **settings)


def simulate(
    context: Context,
    output: Annotated[Path, Option("--output", "-o", help="A .npy, or a .npz or .mat with mask and truth.")],
    video: Annotated[
        Path | None, Argument(help="A video, a folder of images or an array; a built-in scene if left out.")
    ] = None,
    scene: Annotated[
        Literal["landscape", "sparks"] | None, Option(help="The built-in scene; sparks are small and fast.")
    ] = None,
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    subframes: options.SubframesOption = None,
    bayer: options.BayerOption = None,
    transfer: options.TransferOption = None,
    truth: Annotated[Path | None, Option(help="A .npy for the true subframes.")] = None,
    save_camera: Annotated[Path | None, Option(help="A .yaml for the rig's perfect calibration.")] = None,
    save_stills: Annotated[
        Path | None, Option(help="A folder for the frames that `calibrate` takes.")
    ] = None,
    measurements: Annotated[int | None, Option(min=1, help="The most to make.")] = None,
    rig: Annotated[str | None, _rig("ideal, dmd or piezo: typical values for the options below.")] = None,
    element: Annotated[float | None, _rig("Pixels across one value of the mask.")] = None,
    rotation: Annotated[float | None, _rig("Of the mask against the sensor, in degrees.")] = None,
    defocus: Annotated[float | None, _rig("The standard deviation of the mask's blur, in pixels.")] = None,
    leak: Annotated[float | None, _rig("The transmission of a closed element.")] = None,
    stray: Annotated[float | None, _rig("The share of the light that is scattered evenly.")] = None,
    vignetting: Annotated[float | None, _rig("The share of the light that the corners lose.")] = None,
    step: Annotated[float | None, _rig("Pixels that a piezo moves the mask in each subframe.")] = None,
    smear: Annotated[float | None, _rig("The share of each subframe in which the piezo moves.")] = None,
    lag: Annotated[float | None, _rig("Subframes by which the piezo is late.")] = None,
    drift: Annotated[str | None, _rig("Pixels that the mask creeps.", metavar="ROWS,COLUMNS")] = None,
    drift_rotation: Annotated[float | None, _rig("Degrees that it turns meanwhile.")] = None,
    drift_scale: Annotated[float | None, _rig("The factor by which it grows meanwhile.")] = None,
    drift_start: Annotated[int | None, _rig("The exposure at which the drift begins.")] = None,
    drift_over: Annotated[int | None, _rig("Exposures that the drift takes; 30 if left out.")] = None,
    flicker: Annotated[float | None, _rig("The light's (max - min) / (max + min).")] = None,
    mains: Annotated[float | None, _rig("Hertz, 50 if left out. The light flickers at twice that.")] = None,
    gain_spread: Annotated[float | None, _rig("The relative deviation of the pixels' gains.")] = None,
    hot_pixels: Annotated[float | None, _rig("The share of pixels that are hot.")] = None,
    noise: Annotated[float | None, _rig("Read noise, as a fraction of a subframe's white.")] = None,
    photons: Annotated[float | None, _rig("Electrons from one white subframe, for shot noise.")] = None,
    bits: Annotated[int | None, _rig("Round to whole counts of this depth.")] = None,
    lost: Annotated[float | None, _rig("The share of exposures that never arrive.")] = None,
    seed: options.SeedOption = 0,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Film a video with a simulated camera. It is scaled and cropped to the mask's size."""
    from itertools import islice

    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import camera_options, check_outputs, from_options
    from subframes.imaging.files import camera_file
    from subframes.imaging.simulation import output as written
    from subframes.imaging.simulation.settings import RigSettings
    from subframes.imaging.simulation.simulator import Simulator, build_rig

    if output.suffix.lower() not in (".npy", ".npz", ".mat"):
        raise InputError(f"{output}: name a .npy, .npz or .mat file")
    is_stream = output.suffix.lower() == ".npy"
    if truth and (not is_stream or truth.suffix.lower() != ".npy" or truth.resolve() == output.resolve()):
        raise InputError("--truth: names a second .npy beside a .npy output; a .npz or .mat holds its own")
    if video and scene:
        raise InputError("name a video or a built-in --scene, not both")
    given = camera_options(camera, mask, subframes=subframes, bayer=bayer, transfer=transfer)
    if "mask" not in given:
        raise InputError("name a mask with --mask or --camera; `subframes mask -o mask.npy` makes one")
    keys = {key: context.params[key] for key in RigSettings.model_fields}
    settings = from_options(RigSettings, **keys | {"drift": drift and drift.split(",")})
    simulator = Simulator(
        video or scene or "landscape", build_rig(camera_file.camera_for(None, given), settings)
    )
    outputs = [
        output,
        *filter(None, [truth]),
        *(camera_file.camera_files(save_camera) if save_camera else []),
    ]
    outputs += written.still_paths(save_stills, simulator.camera) if save_stills else []
    check_outputs(outputs, [video, camera, mask], overwrite)
    count = simulator.count_measurements(measurements)
    with progress_bars() as bars:
        exposures = bars.track(islice(simulator.exposures(), count), count, description="Simulating")
        if is_stream:
            written.write_streams(simulator, exposures, output, truth)
        else:
            written.write_bundle(simulator, exposures, count, output)
    if save_camera:
        camera_file.save_camera(save_camera, camera_file.keywords_of(simulator.camera))
    if save_stills:
        written.write_stills(simulator, save_stills)
    print(f"Wrote {count} measurements of {simulator.camera.subframes} subframes to {output}")
    if is_stream and settings.changes_mask and not (save_camera or save_stills):
        print("This rig changes the mask. To decode, write a .npz, or add --save-camera or --save-stills.")
