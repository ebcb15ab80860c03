"""Answers a wrapper's questions about the GPU with those of the GPU that is exported for."""

import contextlib
import os
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

DEVICE = torch.device("cuda", 0)


def answer(value):
    return lambda *args, **kwargs: value


def install(trace):
    sm, shared_memory = trace.gpu["sm"], trace.gpu["sharedMemory"]
    major, minor = divmod(sm, 10)
    # GPUs of one architecture differ in this, so the launcher asks the driver.
    multiprocessors = trace.symbol("#multiprocessors", "size", trace.gpu["multiprocessors"])
    properties = SimpleNamespace(
        name=trace.gpu["name"],
        major=major,
        minor=minor,
        multi_processor_count=multiprocessors,
        shared_memory_per_block_optin=shared_memory,
        warp_size=32,
    )
    vars(torch.cuda).update(
        is_available=answer(True),
        is_bf16_supported=answer(True),
        device_count=answer(1),
        current_device=answer(0),
        set_device=answer(None),
        device=answer(contextlib.nullcontext()),
        current_stream=answer(SimpleNamespace(cuda_stream=0)),
        get_device_name=answer(properties.name),
        get_device_capability=answer((major, minor)),
        get_device_properties=answer(properties),
    )
    limits = {"max_shared_mem": shared_memory, "multiprocessor_count": multiprocessors, "warpSize": 32}
    driver = SimpleNamespace(
        get_current_target=answer(GPUTarget("cuda", sm, 32)),
        get_current_device=answer(0),
        get_current_stream=answer(0),
        get_active_torch_device=answer(DEVICE),
        utils=SimpleNamespace(get_device_properties=answer(limits)),
    )
    triton.runtime.driver.set_active(driver)
    os.environ["CUTE_DSL_ARCH"] = f"sm_{sm}{'a' if sm >= 90 else ''}"
