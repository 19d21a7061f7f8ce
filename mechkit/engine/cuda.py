"""Where torch's defaults on CUDA differ from those on the CPU."""

import torch


def use_plain_cuda_kernels() -> None:
    """For the rest of the process: sums in fp32, and nothing compiled while the model runs."""
    backends = torch.backends
    # No cache key holds these, so fp32 must not mean TF32 in one run and fp32 in the next.
    backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = False
    backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    # cuDNN's attention builds a plan for each new shape, and hardly two batches here have the same.
    backends.cuda.enable_cudnn_sdp(False)
    # Newer versions send some products to Triton, which fails without a C compiler and Python's headers.
    if native := getattr(backends, "python_native", None):
        for language in native.available_dsls:
            getattr(native, language).enabled = False
