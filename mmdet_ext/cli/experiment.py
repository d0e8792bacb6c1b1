"""`mmdet-ext experiment`: one of the papers' tables, on a config's data."""

from pathlib import Path

from mmdet_ext.analysis.experiments.run import (
    RowResult,
    data_fingerprints,
    markdown,
    result_of,
    save_table,
)
from mmdet_ext.analysis.experiments.tables import TABLES, variant
from mmdet_ext.apis.configs import load_config
from mmdet_ext.cli.console import console
from mmdet_ext.errors import UserError


def experiment(table: str, config_file: str, seeds: int) -> None:
    if table not in TABLES:
        raise UserError(f"There is no table {table!r}. The tables are: {', '.join(TABLES)}.")
    base = load_config(config_file)
    folder = Path("experiments", Path(config_file).stem)
    fingerprints = data_fingerprints(base)
    rows = []
    for row in TABLES[table]:
        results = []
        for seed in range(seeds):
            figures = result_of(variant(base, row, seed), fingerprints, folder / "runs")
            console.print(f"{row.title}, seed {seed}: AP {figures['AP']:.1f}")
            results.append(figures)
        rows.append(RowResult(title=row.title, paper=row.paper, seeds=results))
    saved = save_table(rows, folder, table)
    console.print(f"\n{markdown(rows)}\nWrote {saved}.json, .md and .png")
