"""Whether each agent of `tfagents_lite.compat` has the loss of TF-Agents' own.

Both start from the same weights, and take three updates on the same trajectories, which include
terminations, truncations and the steps between episodes. SAC's noise is held fixed.
"""

import json
import sys

from benchmarks import common

TOLERANCE = 1e-4
AGREED = common.REPO / "tests" / "compat" / "tf_agents_losses.json"


def measure(library: str) -> common.Result:
    from benchmarks import tf_agents_cases

    return {case: tf_agents_cases.losses(library, case) for case in tf_agents_cases.CASES}


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--peer_python", default=".venv-tf-agents/bin/python", help="has TF-Agents")
    parser.add_argument("--write", action="store_true", help="stores TF-Agents' losses for tests")
    arguments = parser.parse_args()
    theirs = common.call(measure, "tf_agents", python=arguments.peer_python)
    if arguments.write:
        lines = ",\n".join(f" {json.dumps(case)}: {losses}" for case, losses in theirs.items())
        AGREED.write_text(f"{{\n{lines}\n}}\n")
    ours = common.call(measure, "tfagents_lite.compat")
    gaps = {case: max(abs(a - b) for a, b in zip(ours[case], theirs[case])) for case in theirs}
    rows = [
        (case, f"{theirs[case][0]:.6f}", f"{ours[case][0]:.6f}", f"{gap:.0e}")
        for case, gap in gaps.items()
    ]
    common.print_table(("Case", "TF-Agents' first loss", "Ours", "Largest gap of three"), rows)
    if failed := [case for case, gap in gaps.items() if not gap <= TOLERANCE]:
        sys.exit(f"Beyond {TOLERANCE}: {'; '.join(failed)}")


if __name__ == "__main__":
    common.run_main(main)
