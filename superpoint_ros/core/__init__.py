"""SuperPoint's two tensors in, features out. See docs/core.md for the contract."""

from superpoint_ros.core.context import Context
from superpoint_ros.core.decoder import Decoder, decode
from superpoint_ros.core.errors import CoreError, ErrorCode
from superpoint_ros.core.executable import Executable, Target, make_executable
from superpoint_ros.core.features import Features
from superpoint_ros.core.params import Params, Quantization
from superpoint_ros.core.pipeline import create_context, execute
from superpoint_ros.core.plan import Plan, Request, allocate_outputs, check_inference, output_specs
from superpoint_ros.core.profiles import DescriptorGrid, Profile
from superpoint_ros.core.services import SERIAL, HostServices, services_from
from superpoint_ros.core.tensors import (
    ChannelsFirst,
    Contiguous,
    MlaCBlocked,
    MlaTiled,
    Strided,
    TensorSpec,
)

__all__ = [
    "SERIAL",
    "ChannelsFirst",
    "Context",
    "Contiguous",
    "CoreError",
    "Decoder",
    "DescriptorGrid",
    "ErrorCode",
    "Executable",
    "Features",
    "HostServices",
    "MlaCBlocked",
    "MlaTiled",
    "Params",
    "Plan",
    "Profile",
    "Quantization",
    "Request",
    "Strided",
    "Target",
    "TensorSpec",
    "allocate_outputs",
    "check_inference",
    "create_context",
    "decode",
    "execute",
    "make_executable",
    "output_specs",
    "services_from",
]
