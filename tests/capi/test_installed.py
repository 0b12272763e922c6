"""C programs build against the installed package, by flags and by CMake, and run."""

import os
import re
import shlex

import pytest
from capi.building import CC, CXX, ROOT, STRICT, compile_c, info, installed, run

EXAMPLES = sorted((ROOT / "examples" / "c").glob("*.c"))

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
}


def check_example(program):
    # No LD_LIBRARY_PATH: the rpath must be enough.
    output = run(program, env={})
    assert output == MAP_OUTPUT if program.name == "map" else output


@pytest.mark.parametrize("source", EXAMPLES, ids=lambda path: path.name)
def test_examples_build_with_the_printed_flags(source, tmp_path):
    check_example(compile_c(source, tmp_path / source.stem))


def test_examples_build_with_cmake(tmp_path):
    lines = ["cmake_minimum_required(VERSION 3.15)", "project(examples C)"]
    lines += ["find_package(tensormap 0.1 CONFIG REQUIRED)"]
    for source in EXAMPLES:
        lines += [f'add_executable({source.stem} "{source}")']
        lines += [f"target_link_libraries({source.stem} PRIVATE tensormap::tensormap)"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    build = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", build, f"-Dtensormap_DIR={info('--cmake-dir')}")
    run("cmake", "--build", build)
    for source in EXAMPLES:
        check_example(build / source.stem)


@pytest.mark.parametrize(
    "line",
    [
        "find_package(tensormap 0.1 CONFIG REQUIRED)",
        f'set(TENSORMAP_MAP_ONLY ON)\nadd_subdirectory("{ROOT}" tensormap)',
    ],
    ids=["find_package", "add_subdirectory"],
)
def test_the_map_embeds_in_a_c_project_with_no_threads(line, tmp_path):
    lines = ["cmake_minimum_required(VERSION 3.15)", "project(embedded C)", line]
    lines += [f'add_executable(map "{ROOT}/examples/c/map.c")']
    lines += ["target_link_libraries(map PRIVATE tensormap::map)"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    build = tmp_path / "build"
    options = f"-Dtensormap_DIR={info('--cmake-dir')}", "-DCMAKE_BUILD_TYPE=None"
    options += "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"  # only to be quick
    run("cmake", "-S", tmp_path, "-B", build, *options)
    run("cmake", "--build", build)
    check_example(build / "map")
    needed = run("nm", "--dynamic", "--undefined-only", build / "map")
    assert not re.search(r"thread| tm_", needed.replace("single_threaded", ""))


def test_the_manuals_programs_build_and_run(tmp_path):
    programs = re.findall(r"```c\n(#include.*?)```", (ROOT / "docs/c-api.md").read_text(), re.S)
    assert programs
    for text in programs:
        (tmp_path / "main.c").write_text(text)
        assert run(compile_c(tmp_path / "main.c", tmp_path / "main"))


@pytest.mark.parametrize("compiler", [[*CC, "-xc", "-std=c99"], [*CXX, "-xc++", "-std=c++11"]])
def test_each_header_stands_alone(compiler):
    headers = installed("include/tensormap/*.h")
    assert [path.name for path in headers] == sorted(os.listdir(ROOT / "include/tensormap"))
    run(*compiler, *STRICT, "-fsyntax-only", *shlex.split(info("--cflags")), *headers)


def test_the_library_exports_what_the_headers_declare_and_no_more():
    (library,) = installed("lib/libtensormap.so")
    text = "".join(path.read_text() for path in installed("include/tensormap/*.h"))
    assert set(re.findall(r"^TM_API [^(]*?(\w+)\(", text, re.M)) == SYMBOLS
    listing = run("nm", "--dynamic", "--defined-only", library)
    assert {line.split()[-1] for line in listing.splitlines()} == SYMBOLS
