"""Recording a benchmark's rows, and the tables that the README and the docs get from them."""

import json
import sys

import pytest
import torch

from benchmarks import pages, recorded, report, tables
from benchmarks.recorded import Machine, Row, read_rows, record_row, result_file
from mmdet_ext.analysis import timing

OLD = Machine("An old CPU", "2.1")
TODAY = Machine("Today's CPU", torch.__version__)


@pytest.mark.parametrize("page", pages.pages(), ids=lambda page: page.name)
def test_no_table_is_stale(page):
    assert page.read_text("utf-8") == pages.filled(page, tables.all_tables()), "Run: make docs"


def test_every_benchmark_has_its_table_in_the_docs():
    text = "".join(page.read_text("utf-8") for page in pages.pages())
    names = {file.name.partition(".")[0] for file in recorded.result_files()}
    assert {name: text.count(f"<!-- {name} -->") for name in names} == dict.fromkeys(names, 2)


def test_every_row_of_the_short_tables_of_speed_is_recorded():
    names = [
        name for line in (*tables.HEADLINE_SPEED, *tables.SUMMARY) for name in line[2:] if name
    ]
    assert len(tables.SUMMARY) == 10
    assert [title for name, title in names if title not in read_rows(result_file(name))] == []


@pytest.fixture
def readme(tmp_path, monkeypatch):
    """A project of one page, whose benchmark ``toy`` has the rows a, gone and b from an old CPU."""
    monkeypatch.setattr(recorded, "RESULTS", tmp_path)
    monkeypatch.setattr(pages, "ROOT", tmp_path)
    monkeypatch.setattr(report, "device_name", lambda device: TODAY.device)
    monkeypatch.setattr(report.MMLogger, "setLevel", lambda logger, level: None)
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    rows = [{"Work": title, "ms": 1.0} for title in ("a", "gone", "b")]
    result_file("toy").write_text(json.dumps(dict(OLD._asdict(), rows=rows)))
    page = tmp_path / "README.md"
    page.write_text("Before\n<!-- toy -->\n<!-- toy -->\nAfter\n")
    return page


def run_toy(monkeypatch, options, **measures):
    monkeypatch.setattr(sys, "argv", ["toy", "--device", "cpu", *options.split()])
    report.run_table("toy", lambda data, device: measures.items())
    return read_rows(result_file("toy"))


def two_ms():
    return dict(ms=2)


def test_a_run_that_is_cut_short_keeps_the_rows_that_it_measured(readme, monkeypatch):
    def killed():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_toy(monkeypatch, "--record", a=two_ms, b=killed)
    old_row = Row(dict(ms=1), OLD)
    assert read_rows(result_file("toy")) == dict(a=Row(dict(ms=2), TODAY), gone=old_row, b=old_row)
    assert "| a | 2 |" in readme.read_text()


def test_a_complete_run_has_the_benchmarks_rows_in_its_order(readme, monkeypatch):
    rows = run_toy(monkeypatch, "--record", new=two_ms, a=two_ms, b=two_ms)
    assert list(rows.items()) == [(title, Row(dict(ms=2), TODAY)) for title in ("new", "a", "b")]
    assert "gone" not in readme.read_text()


def test_rows_that_are_not_measured_again_keep_their_machine(readme, monkeypatch):
    run_toy(monkeypatch, "--record --only b", a=two_ms, b=two_ms)
    header = "| Work | ms |\n| --- | --- |\n"
    assert readme.read_text() == (
        "Before\n<!-- toy -->\n"
        f"An old CPU, torch 2.1:\n\n{header}| a | 1 |\n| gone | 1 |\n\n"
        f"Today's CPU, torch {torch.__version__}:\n\n{header}| b | 2 |\n"
        "<!-- toy -->\nAfter\n"
    )


@pytest.mark.parametrize("options", ["", "--record --only nothing"])
def test_nothing_is_written_unless_a_row_is_recorded(readme, monkeypatch, options):
    before = [readme.read_text(), result_file("toy").read_text()]
    run_toy(monkeypatch, options, a=two_ms)
    assert [readme.read_text(), result_file("toy").read_text()] == before


def test_the_headlines_show_the_rows_that_are_recorded(readme):
    figures = {"AP": 59.0, "AP50": 89.6, "Minutes": 2.52, "Core minutes": 5, "ms an image": 19.2}
    for title in ("bccd --model fcos", "bccd"):
        record_row(result_file("accuracy"), title, Row(figures, OLD))
    record_row(result_file("assigner"), "574 tree crowns", Row(speed(324), OLD))
    record_row(result_file("whole"), tables.FCOS_TRAINING[1], Row(speed(1.97), OLD))
    record_row(result_file("whole"), tables.FCOS_PREDICTION[1], Row(speed(0.954), OLD))
    made = {name: table.splitlines() for name, table in tables.all_tables().items()}

    assert made["headline-accuracy"][0] == made["headline-speed"][0] == "An old CPU, torch 2.1:"
    assert made["headline-accuracy"][4:] == ["| Blood cells (BCCD) | 59.0 | 89.6 | 2.5 | 19.2 |"]
    times = "\N{MULTIPLICATION SIGN}"
    assert made["headline-speed"][4:] == [
        f"| FCOS on ResNet-50 | The whole step | 2.0{times} | 0.95{times} |",
        f"| `ATSSAssigner.assign`, on 574 boxes | A part | 320{times} |  |",
    ]
    assert made["summary"][4].endswith(f"| The whole step | 2.0{times} | 25% |")


def speed(ratio):
    return {"Times faster": ratio, "Ours, MB": 2, "Stock, MB": 8}


def test_a_marker_without_its_partner_is_refused(readme):
    readme.write_text("<!-- toy -->\nText that a table must not replace")
    with pytest.raises(ValueError, match=r"README\.md must have <!-- toy --> twice"):
        pages.fill_pages()


@pytest.mark.parametrize(
    ("cpuinfo", "name"),
    [
        (
            "cpu family\t: 25\nmodel\t\t: 17\nmodel name\t: AMD EPYC\n",
            "AMD EPYC, family 25 model 17",
        ),
        ("model name\t: ARMv8 Processor\nCPU part\t: 0xd08\n", "ARMv8 Processor"),
    ],
)
def test_a_cpus_name_has_its_generation(tmp_path, monkeypatch, cpuinfo, name):
    (tmp_path / "cpuinfo").write_text(2 * cpuinfo)
    monkeypatch.setattr(timing, "CPUINFO", tmp_path / "cpuinfo")
    capability = torch.backends.cpu.get_cpu_capability()
    assert timing.device_name("cpu").startswith(f"CPU ({name}, {capability}, ")
