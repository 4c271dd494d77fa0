"""Opens an ONNX Runtime session on exactly the requested provider."""

from pathlib import Path

import onnxruntime
from onnxruntime import InferenceSession

from superpoint_ros.errors import ModelError

PROVIDERS = {  # ONNX Runtime's name, and the package that has it
    "CPU": ("CPUExecutionProvider", "onnxruntime"),
    "CUDA": ("CUDAExecutionProvider", "onnxruntime-gpu"),
    "TensorRT": ("TensorrtExecutionProvider", "onnxruntime-gpu"),
    "OpenVINO": ("OpenVINOExecutionProvider", "onnxruntime-openvino"),
}
LOG_FATAL_ONLY = 4  # errors arrive as exceptions anyway
# The default is an exhaustive search, which stalls the first frame of each size.
CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}

ProviderOptions = dict[str, str | int | bool]


def check_provider(provider: str) -> None:
    """Raise ModelError unless this build of ONNX Runtime has `provider`, a key of PROVIDERS."""
    name, package = PROVIDERS[provider]
    available = onnxruntime.get_available_providers()
    if name not in available:
        raise ModelError(f"provider {provider} is not in this ONNX Runtime ({', '.join(available)}): install {package}")


def open_session(
    model: Path | bytes,
    provider: str = "CPU",
    threads: int = 1,
    provider_options: ProviderOptions | None = None,
    profile_prefix: str = "",
) -> InferenceSession:
    """Return a session that never falls back to another provider.

    Args:
        model: An ONNX file, or its content.
        provider: A key of PROVIDERS.
        threads: The number of threads for one inference.
        provider_options: Options for that provider, in addition to ours.
        profile_prefix: If set, ONNX Runtime writes a profile to a file with this prefix.
    """
    check_provider(provider)
    name = PROVIDERS[provider][0]
    default_options = {"CUDA": CUDA_OPTIONS, "OpenVINO": {"num_of_threads": threads}}.get(provider, {})
    providers = [(name, dict(default_options, **provider_options or {}))]  # type: ignore[call-overload]
    if provider == "TensorRT":  # for the operators that TensorRT lacks
        providers.append((PROVIDERS["CUDA"][0], CUDA_OPTIONS))
    if provider in ("CUDA", "TensorRT") and hasattr(onnxruntime, "preload_dlls"):  # from ONNX Runtime 1.21
        onnxruntime.preload_dlls()  # pip's CUDA and cuDNN libraries are not on the linker's path

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = LOG_FATAL_ONLY
    options.enable_mem_pattern = False  # it keeps a block for every image size ever seen
    options.add_session_config_entry("session.force_spinning_stop", "1")  # threads sleep between frames
    options.enable_profiling, options.profile_file_prefix = bool(profile_prefix), profile_prefix
    source = str(model) if isinstance(model, Path) else model
    try:
        session = InferenceSession(source, options, providers=providers)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        subject = model if isinstance(model, Path) else "the converted model"
        raise ModelError(f"{subject} does not load as an ONNX model: {error}") from error
    if session.get_providers()[0] != name:
        raise ModelError(f"provider {provider} is installed but did not start: check its driver and libraries")
    session.disable_fallback()
    return session
