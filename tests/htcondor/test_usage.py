"""The measurements of jobs, as results and reports read them."""

from personalpool.htcondor import usage
from personalpool.system.measurement_file import add_measurement

VERSION_1 = '{"format": 1, "job": "ap#1.0#9", "memory_kib": 2049, "cpu_seconds": 0.5}\n'


def test_a_record_of_version_1_has_memory_and_no_disk(tmp_path):
    (tmp_path / "pool-measurements.json").write_text(VERSION_1)
    log = usage.UsageLog(usage.cursor(str(tmp_path)))
    log.update()
    assert log.for_job("ap#1.0#9") == (3, None, 0.5)
    assert log.for_job("ap#2.0#9") == (None, None, None)


def test_the_largest_figures_count_over_a_rotation_and_a_cut_line(tmp_path):
    file = tmp_path / "pool-measurements.json"
    file.write_text(VERSION_1)
    log = usage.UsageLog(usage.cursor(str(tmp_path)))
    log.update()
    file.rename(f"{file}.old")
    later = '{"format": 1, "job": "ap#1.0#9", "memory_kib": 9, "disk_kib": 5000, "cpu_seconds": 2}'
    file.write_text(f'{{"format": 1, "jo\n{later}\n')
    log.update()
    assert log.for_job("ap#1.0#9") == (3, 5, 2)


def test_what_the_keeper_writes_is_read(tmp_path):
    add_measurement(str(tmp_path), job="é#1.0#9", memory_kib=1, disk_kib=0, cpu_seconds=0)
    log = usage.UsageLog(usage.cursor(str(tmp_path)))
    log.update()
    assert log.for_job("é#1.0#9") == (1, None, 0)
