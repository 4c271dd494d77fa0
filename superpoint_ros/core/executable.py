"""A plan packaged for a runner that knows nothing of SuperPoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from superpoint_ros.core.bindings import Buffer
from superpoint_ros.core.context import Context
from superpoint_ros.core.errors import CoreError, ErrorCode
from superpoint_ros.core.pipeline import create_context, execute
from superpoint_ros.core.plan import Plan, Request, check_inference
from superpoint_ros.core.services import SERIAL, HostServices


class Target(str, Enum):
    """The processors of the SiMa.ai system on a chip for which the contract was written."""

    A65 = "A65"  # the application processor: whichever CPU runs Python
    EV74 = "EV74"  # the vector processor: unsupported


@dataclass(frozen=True)
class Executable:
    """A plan and its target."""

    plan: Plan
    target: Target

    def create_context(self, services: HostServices = SERIAL) -> Context:
        """Return a context for one concurrent execution."""
        return create_context(self.plan, services)

    def execute(self, context: Context, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> int:
        """Run `core.execute` with this plan."""
        return execute(self.plan, context, inputs, outputs)


def make_executable(request: Request, target: Target | str = Target.A65) -> Executable:
    """Validate `request` and package its plan. Any target but A65 raises CoreError."""
    if target != Target.A65:
        name = target.value if isinstance(target, Target) else target
        raise CoreError(ErrorCode.UNSUPPORTED_TARGET, "target", f"{name} is unsupported: only A65, the CPU, is")
    return Executable(check_inference(request), Target.A65)
