"""The Python half of `node-kernels export`, which lib/builder/export/trace.ts runs.

It calls the author's functions on tensors that have symbolic sizes and no data, and compiles the kernels
that they launch. For each GPU and case it writes a trace: the buffers, the launches, and the conditions
(guards) under which the function would do the same again. trace.ts describes the job and the trace.
"""

import importlib.util
import json
import multiprocessing
import os
import sys
import sysconfig
import traceback
from pathlib import Path

try:
    import torch
    import triton
except ImportError as error:
    sys.exit(f"{sys.executable} lacks {error.name}. Install torch and triton, or choose another with --python.")

from . import cute_kernels, pretend_gpu, triton_kernels
from .packages import describe_packages
from .torch_calls import recording
from .trace import Trace, Unsupported


def import_project(job):
    sys.path[:0] = [job["project"], job["packageFolder"]]
    # kernel-builder generates this module, so a package imports it without having it.
    spec = importlib.util.spec_from_file_location(f"{job['module']}._ops", job["opsFile"])
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return importlib.import_module("export")


def project_file(job, module):
    """A module's path inside the project, if it is the project's own. A virtual environment may lie there too."""
    path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
    if not path.is_relative_to(job["project"]):
        return None
    parts = path.relative_to(job["project"]).parts
    return None if parts[0].startswith(".") or {"site-packages", "node_modules"} & set(parts) else "/".join(parts)


def trace_case(job, gpu, case):
    trace = Trace(Path(job["work"]), gpu, case)
    pretend_gpu.install(trace)
    triton_kernels.install(trace)
    function = getattr(import_project(job), case["op"], None)
    if not callable(function):
        raise Unsupported(f"export.py has no function {case['op']}, which signature.json names.")
    if "cutlass.cute" in sys.modules:
        cute_kernels.install(trace)
    with recording(trace):
        trace.finish(function(*trace.make_arguments()))
    files = {name: project_file(job, module) for name, module in list(sys.modules.items())}
    foreign = {name.partition(".")[0] for name in trace.device_modules if not files.get(name)} - {__package__}
    return {**trace.result(), "sources": list(filter(None, files.values())), "foreignModules": list(foreign)}


def is_authors(path):
    folders = tuple(f"{module.__path__[0]}{os.sep}" for module in (torch, triton, sys.modules[__package__]))
    is_standard = path.startswith(("<", sysconfig.get_path("stdlib"))) and "site-packages" not in path
    return not is_standard and not path.startswith(folders)


def describe(error):
    """An error's text and causes, after the author's frames alone."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = traceback.format_list([frame for frame in frames if is_authors(frame.filename)])
    while error:
        lines.append(f"{error}\n" if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}\n")
        error = error.__cause__
    return "".join(lines)


def run_task(job, task):
    output = Path(task["output"])
    try:
        output.write_text(json.dumps(trace_case(job, task["gpu"], task["case"])), "utf-8")
    except Exception as error:
        output.write_text(describe(error), "utf-8")
        sys.exit(1)


def main(job):
    # Each task has a process of its own, because wrappers cache what they learn of the GPU and the sizes.
    fork = multiprocessing.get_context("fork")
    for start in range(0, len(job["tasks"]), job["processes"]):
        tasks = job["tasks"][start : start + job["processes"]]
        processes = [fork.Process(target=run_task, args=(job, task)) for task in tasks]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        for task, process in zip(tasks, processes):
            if process.exitcode != 0:
                output = Path(task["output"])
                reason = output.read_text("utf-8") if output.exists() else f"Python ended with {process.exitcode}."
                sys.exit(f"In {task['label']}:\n{reason}")
    traces = (json.loads(Path(task["output"]).read_bytes()) for task in job["tasks"])
    modules = {name for trace in traces for name in trace["foreignModules"]}
    Path(job["packagesFile"]).write_text(json.dumps(describe_packages(modules)), "utf-8")


main(json.loads(Path(sys.argv[1]).read_bytes()))
