from faults import run_faults


def test_the_fault_harness_finds_nothing(tmp_path):
    rounds = [
        ["kill raw", "freeze the supervisor", "block the log"],
        ["fill the disk", "freeze solve", "jump the clock"],
        ["kill capture", "move files away", "leave a stray file"],
    ]
    harness = run_faults(tmp_path, rounds, seed=1)
    assert harness.violations == [] and harness.totals["recorded"] > 10 and harness.totals["dropped"] > 0
