"""`mmdet-ext compare`: printing how a config's model differs with and without the plugin."""

from mmengine.logging import MMLogger

from mmdet_ext.analysis.compare import Cost, DetectionComparison, LossComparison, compare_with_stock
from mmdet_ext.apis.configs import load_config
from mmdet_ext.cli.console import console, print_table
from mmdet_ext.functional.detections import SAME_PIXELS, SAME_SCORE


def _describe_detections(detections: DetectionComparison) -> str:
    if detections.num_detections == 0:
        return (
            "Neither model detects anything, so no detections were compared. For that, give a "
            "checkpoint that has been trained for longer."
        )
    finding = (
        f"{detections.num_differing} of {detections.num_detections:,} detections differ by more "
        f"than {SAME_PIXELS} pixels or {SAME_SCORE} in score."
    )
    if detections.without_score_thr:
        return f"No detection passes score_thr, so it was set to 0. Then {finding}"
    return finding


def _loss_row(name: str, loss: LossComparison) -> list[str]:
    return [
        name,
        f"{loss.ours:.6g}",
        f"{loss.stock:.6g}",
        f"{loss.largest_difference:.1e}",
        f"{loss.by_rounding:.1e}",
    ]


def _cost_row(title: str, cost: Cost) -> list[str]:
    return [
        title,
        f"{1000 * cost.our_seconds:,.0f}",
        f"{1000 * cost.stock_seconds:,.0f}",
        f"{cost.stock_seconds / cost.our_seconds:.2f}",
        f"{cost.our_megabytes:,.0f}",
        f"{cost.stock_megabytes:,.0f}",
    ]


def compare(config_file: str, checkpoint: str | None, batches: int) -> None:
    config = load_config(config_file)
    MMLogger.get_current_instance().setLevel("WARNING")  # it would list every weight
    comparison = compare_with_stock(config, checkpoint, batches)

    print_table(
        ["Loss", "Ours", "Stock", "Largest difference", "By rounding alone"],
        [_loss_row(name, loss) for name, loss in comparison.losses.items()],
    )
    outputs = comparison.outputs
    console.print(
        f"The network's {outputs.num_values:,} outputs, which reach {outputs.largest_value:.3g}, "
        f"differ by at most {outputs.largest_difference:.1e}."
    )
    console.print(_describe_detections(comparison.detections))
    console.print(f"\nWhole steps for one batch, on {comparison.device_name}:")
    print_table(
        ["", "Ours, ms", "Stock, ms", "Times faster", "Ours, MB", "Stock, MB"],
        [
            _cost_row("Forward, backward", comparison.training_cost),
            _cost_row("Prediction", comparison.prediction_cost),
        ],
    )
