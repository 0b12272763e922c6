"""C programs build against the installed package, by flags and by CMake, and run."""

import os
import re
import shlex
from pathlib import Path

import pytest
from capi.building import (
    CC,
    CXX,
    LIBRARY,
    ROOT,
    STRICT,
    attempt,
    build_with_cmake,
    compile_c,
    executable,
    exports_of,
    imports_of,
    info,
    installed,
    run,
    run_built,
)
from systems import LINUX, WINDOWS

EXAMPLES = sorted((ROOT / "examples" / "c").glob("*.c"))
FIRST_HEADERS = Path(__file__).parent / "release_0_1"  # as released; never change them

MAP_OUTPUT = """\
task 0 follows nothing
task 1 follows nothing
task 2 follows nothing
task 3 follows nothing
task 4 follows 0 1 2 3
task 5 follows 4
"""

# Each is a promise for good.
SYMBOLS = {
    *("tm_last_error", "tm_overlaps", "tm_explain"),
    *("tm_map_create", "tm_map_destroy", "tm_map_insert", "tm_map_lookup", "tm_map_lookup_all"),
    *("tm_map_add_task", "tm_map_last_result", "tm_map_retire", "tm_map_cleanup"),
    *("tm_map_get_stats", "tm_runtime_create", "tm_runtime_destroy", "tm_runtime_submit"),
    *("tm_runtime_wait", "tm_runtime_wait_view"),
    *("fp_div_grad_s", "fp_div_grad_p", "hp_div_grad_s", "hp_div_grad_p", "tm_launch"),
    *("get_core_id", "GetLogicCoreId", "GetCoreNum", "sys_bar"),
    *("tm_map_finish", "tm_map_users", "tm_map_add_task_with_hazards", "tm_map_last_hazards"),
    *("tm_map_buffer_size", "tm_map_create_in", "tm_view_of", "tm_tensor_bounds"),
    *("tm_tensor_init", "tm_tensor_view", "tm_tensor_reshape", "tm_tensor_transpose"),
    *("tm_tensor_clone", "tm_tensor_contiguous"),
    *("tm_runtime_create_with", "tm_runtime_submit_task", "tm_runtime_complete"),
    *("tm_runtime_open_scope", "tm_runtime_close_scope", "tm_runtime_alloc"),
    *("tm_runtime_begin_capture", "tm_runtime_end_capture", "tm_runtime_replay"),
    *("tm_graph_destroy", "tm_runtime_save_trace", "tm_dsp_run", "tm_dsp_note_types"),
}


def check_example(program):
    output = run_built(program)
    assert output == MAP_OUTPUT if program.stem == "map" else output


@pytest.mark.parametrize("source", EXAMPLES, ids=lambda path: path.name)
def test_examples_build_with_the_printed_flags(source, tmp_path):
    check_example(compile_c(source, tmp_path / source.stem))


@pytest.mark.parametrize("name", ["map", "runtime", "div_grad_private", "div_grad_shared"])
def test_programs_built_with_the_first_releases_headers_run(name, tmp_path):
    source, program = ROOT / f"examples/c/{name}.c", executable(tmp_path / name)
    run(*CC, source, f"-I{FIRST_HEADERS}", *shlex.split(info("--libs")), "-o", program)
    check_example(program)


def test_the_first_releases_structs_keep_their_layout(tmp_path):
    text = re.sub(
        r"/\*.*?\*/", "", "".join(map(Path.read_text, FIRST_HEADERS.rglob("*.h"))), flags=re.S
    )
    values = re.findall(r"\b(TM_\w+) = ", text)
    for body, name in re.findall(r"typedef struct \w+ {(.*?)} (\w+);", text, re.S):
        values += [
            f"offsetof({name}, {field})" for field in re.findall(r"(\w+)(?:\[\w+])?[,;]", body)
        ]
        values += [f"sizeof({name})"]
    assert len(values) > 60
    lines = [
        f"#include <{name}.h>" for name in ("stdio", "tensormap/tensormap", "tensormap/div_grad")
    ]
    lines += ["int main(void) {", *(f'printf("{v} %d\\n", (int){v});' for v in values), "}\n"]
    (tmp_path / "main.c").write_text("\n".join(lines))
    run(
        *CC,
        tmp_path / "main.c",
        f"-I{FIRST_HEADERS}",
        "-o",
        first := executable(tmp_path / "first"),
    )
    assert run(compile_c(tmp_path / "main.c", tmp_path / "now")) == run(first)


def test_examples_build_with_cmake(tmp_path):
    lines = ["project(examples C)", "find_package(tensormap 0.1 CONFIG REQUIRED)"]
    for source in EXAMPLES:
        lines += [f'add_executable({source.stem} "{source.as_posix()}")']
        lines += [f"target_link_libraries({source.stem} PRIVATE tensormap::tensormap)"]
    build = build_with_cmake(tmp_path, lines)
    for source in EXAMPLES:
        check_example(executable(build / source.stem))


@pytest.mark.parametrize(
    "line",
    [
        "find_package(tensormap 0.1 CONFIG REQUIRED)",
        f'set(TENSORMAP_MAP_ONLY ON)\nadd_subdirectory("{ROOT.as_posix()}" tensormap)',
    ],
    ids=["find_package", "add_subdirectory"],
)
def test_the_map_embeds_in_a_c_project_with_no_threads(line, tmp_path):
    lines = [
        "project(embedded C)",
        line,
        f'add_executable(map "{ROOT.as_posix()}/examples/c/map.c")',
    ]
    lines += ["target_link_libraries(map PRIVATE tensormap::map)"]
    options = "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"  # only to be quick
    program = executable(build_with_cmake(tmp_path, lines, *options) / "map")
    check_example(program)
    # Zig links its C++ library into the program, which on Windows asks about the current thread.
    unwanted = r"^tm_|beginthread|CreateThread" if WINDOWS else r"^tm_|(?<!single_)thread"
    assert not [name for name in imports_of(program) if re.search(unwanted, name)]


def test_the_manuals_programs_build_and_run(tmp_path):
    pages = "".join(page.read_text() for page in ROOT.glob("docs/c-*.md"))
    programs = re.findall(r"```c\n(#include.*?)```", pages, re.S)
    assert programs
    for text in programs:
        (tmp_path / "main.c").write_text(text)
        assert run(compile_c(tmp_path / "main.c", tmp_path / "main"))


@pytest.mark.parametrize("compiler", [[*CC, "-xc", "-std=c99"], [*CXX, "-xc++", "-std=c++11"]])
def test_each_header_stands_alone(compiler, tmp_path):
    headers = installed("include/tensormap/*.h")
    assert [path.name for path in headers] == sorted(os.listdir(ROOT / "include/tensormap"))
    for header in headers:
        (source := tmp_path / "source").write_text(f"#include <tensormap/{header.name}>\n")
        done = attempt(
            *compiler,
            *STRICT,
            *shlex.split(info("--cflags")),
            "-c",
            source,
            "-o",
            tmp_path / "source.o",
        )
        if header.name == "dsp.h" and not LINUX:
            assert "runs only on Linux" in done.stderr
        else:
            assert done.returncode == 0, done.stderr


def test_the_library_exports_what_the_headers_declare_and_no_more():
    (library,) = installed(f"lib/{LIBRARY}")
    text = "".join(path.read_text() for path in installed("include/tensormap/*.h"))
    assert set(re.findall(r"^TM_API [^(]*?(\w+)\(", text, re.M)) == SYMBOLS
    assert exports_of(library) == SYMBOLS
