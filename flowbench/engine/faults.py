"""Tells torch's errors apart by what can be done about them."""

_NO_MEMORY = (
    "out of memory",
    "can't allocate memory",  # the CPU allocator raises a plain RuntimeError
    "_STATUS_ALLOC_FAILED",  # cuBLAS and cuDNN allocate for themselves
)
_DEVICE_FAULTS = ("CUDA error", "CUDA driver error", "CUBLAS_STATUS_", "CUDNN_STATUS_", "HIP error")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller batch may succeed."""
    return isinstance(error, MemoryError) or _says(error, _NO_MEMORY)


def is_fatal(error: BaseException) -> bool:
    """Whether the GPU has failed. After that, every call in this process fails or may be wrong."""
    return _says(error, _DEVICE_FAULTS) and not is_out_of_memory(error)


def _says(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
