"""`mmdet-ext export`: writing a run as ONNX."""

from collections.abc import Sequence
from pathlib import Path

from mmdet_ext.cli.console import console
from mmdet_ext.errors import UserError
from mmdet_ext.new_names import unused_path
from mmdet_ext.whole_files import write_whole


def export(run: str, images: Sequence[str], score: float | None, resized_input: bool) -> None:
    try:
        from mmdet_ext.apis.export.run import export_run
    except ModuleNotFoundError as error:
        raise UserError(f"{error}. Run: pip install onnx onnxruntime") from None
    exported = export_run(run, images, score, resized_input)
    source = Path(run)
    usual = source / "model.onnx" if source.is_dir() else source.with_suffix(".onnx")
    target = unused_path(usual.parent, usual.stem, usual.suffix)
    write_whole(target, exported.onnx_bytes)

    if exported.omits_mask_head:
        console.print("Note: the export has boxes, but not the mask head.", style="yellow")
    if exported.checked_on_generated:
        console.print("Note: no val images are at hand, so it was checked on generated ones.")
    check = exported.check
    console.print(check.describe(), style=None if check.num_detections else "yellow")
    console.print(
        f"An image takes {1000 * check.onnx_seconds:.1f} ms on ONNX Runtime, "
        f"{1000 * check.torch_seconds:.1f} ms on torch (CPU)."
    )
    if target != usual:
        console.print(f"Note: {usual} is an earlier export, and is left as it was.", style="yellow")
    if exported.pending_nms:
        console.print(f"Wrote {target}; its boxes still need {exported.pending_nms}")
    else:
        console.print(f"Wrote {target}")
