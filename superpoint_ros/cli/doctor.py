"""`superpoint doctor`."""

import typer


def doctor() -> None:
    """Report the CPU's features, the providers, ROS and the cache, and what to do about each problem."""
    from superpoint_ros.doctor import FAILED, run_checks

    failed = False
    for name, (state, advice) in run_checks():
        print(f"{name:<11} {state}" + (f"\n{'':<11} → {advice}" if advice else ""))
        failed |= state.startswith(FAILED)
    raise typer.Exit(int(failed))
