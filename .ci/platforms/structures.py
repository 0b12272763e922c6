"""Prints C assertions that the platform layer's ctypes structures match the system's headers."""

import ast
import ctypes
import sys
from pathlib import Path

REGION, FILE = "prp_prinfo.pri_", "prp_vip.vip_vi.vi_stat.vst_"
# A system's module and header. For each class, the C type and the fields that have other names.
SYSTEMS = {
    "darwin": (
        "macos",
        "libproc.h",
        {
            "ThreadInfo": ("struct proc_threadinfo", {"QUESTION": "PROC_PIDTHREADID64INFO"}),
            "RegionInfo": (
                "struct proc_regionwithpathinfo",
                {"QUESTION": "PROC_PIDREGIONPATHINFO"}
                | {f"pri_{name}": REGION + name for name in ("offset", "obj_id", "address", "size")}
                | {f"vst_{name}": FILE + name for name in ("dev", "ino")},
            ),
        },
    ),
    "win32": (
        "windows",
        "windows.h",
        {
            "_MemoryStatus": ("MEMORYSTATUSEX", {"size": "dwLength", "physical": "ullTotalPhys"}),
            "_JobLimits": (
                "JOBOBJECT_EXTENDED_LIMIT_INFORMATION",
                {
                    "flags": "BasicLimitInformation.LimitFlags",
                    "of_process": "ProcessMemoryLimit",
                    "of_job": "JobMemoryLimit",
                },
            ),
            "_FileInformation": (
                "BY_HANDLE_FILE_INFORMATION",
                {
                    "volume": "dwVolumeSerialNumber",
                    "index_high": "nFileIndexHigh",
                    "index_low": "nFileIndexLow",
                },
            ),
        },
    ),
}

module, header, classes = SYSTEMS[sys.argv[1]]
# The module cannot be imported on another system, so only those classes are run.
source = Path(__file__).parents[2] / f"src/tensormap/_platform/{module}.py"
tree = ast.parse(source.read_text(encoding="utf-8"))
tree.body = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name in classes]
scope = {**vars(ctypes), "ctypes": ctypes}
exec(compile(tree, source, "exec"), scope)

print(f"#include <stddef.h>\n#include <{header}>")
for name, (c_type, c_names) in classes.items():
    structure = scope[name]
    facts = [f"sizeof({c_type}) == {ctypes.sizeof(structure)}"]
    if hasattr(structure, "QUESTION"):
        facts.append(f"{c_names['QUESTION']} == {structure.QUESTION}")
    for field in filter(None, dict(structure._fields_)):
        member, ours = c_names.get(field, field), getattr(structure, field)
        facts.append(f"offsetof({c_type}, {member}) == {ours.offset}")
        facts.append(f"sizeof((({c_type}*)0)->{member}) == {ours.size}")
    for fact in facts:
        print(f'_Static_assert({fact}, "{name}");')
