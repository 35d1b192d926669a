from faults import run_faults


def test_the_fault_harness_finds_nothing(tmp_path):
    kinds = ["kill raw", "freeze solve", "fill the disk", "kill capture", "reload raw", "kill video"]
    harness = run_faults(tmp_path, [*kinds, "cut a file short", "reload a bad config"], seed=1)
    assert harness.violations == [] and harness.totals["recorded"] > 50 and harness.totals["dropped"] > 0
