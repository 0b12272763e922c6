"""Programs written for the chip, built with `--dsp`, and each mistake that a chip would punish."""

import pytest
from capi.building import ROOT, attempt, compile_c, run

pytestmark = pytest.mark.needs("dsp")
EXAMPLES = ROOT / "examples/c/dsp"

# The private example's parameters, and then whatever each argument names.
CASES = r"""
#include <stdlib.h>
#undef main
#define main example_main
#include "private.c"
#undef main

static float mine[5][32];

static void try_case(const char* chosen) {
  Parameter* p = SetUpParameter();
  float *dy = (float*)0x81000000, *x1 = dy + 32, *x2 = dy + 64, *dx1 = dy + 96, *dx2 = dy + 128;
  float* local = (float*)0x10010000;
  int core = get_core_id(), column[] = {4, 1};
  if (core == 0) for (int i = 0; i < 160; ++i) dy[i] = i < 96;
  *(float*)p->tile_data0 = 0;
  sys_bar(0, 2);
#define CASE(name) if (!strcmp(chosen, name))
  CASE("null") p->tile_data1 = NULL;
  CASE("unset") p = (Parameter*)0x10090000;
  CASE("scratch on scratch") p->tile_data2 = (float*)p->tile_data1 + 31;
  CASE("scratch on data") p->tile_data0 = x2 + 7;
  CASE("scratch on shape") p->out_strides = p->x2_shape + 1;
  CASE("past the end") p->tile_data0 = (void*)0x100fffc0;
  CASE("not zeroed") p->indices = (int*)0x10091000;
  CASE("out_shape") {
    p->large_shape = p->x2_shape;
    p->small_shape = p->x1_shape = column;
    p->x1_size = 4;
  }
  CASE("twice") fp_div_grad_s(dy, dx1, dx2, x1, x2, p, 3);
  CASE("float for half") {
    hp_div_grad_p((float16*)dy, (float16*)dx1, dx2, (void*)x1, (void*)x2, p);
    exit(0);
  }
  CASE("private") dx1 = local;
  CASE("different") dx1 += 100 * core;
  CASE("absent") if (core == 1) return;
  CASE("mask") { fp_div_grad_s(dy, dx1, dx2, x1, x2, p, 7); return; }
  CASE("barrier") { sys_bar(1, 3); return; }
  CASE("crash") if (core == 1) *(volatile int*)0x20000000 = 1;
  CASE("variables") dx1 = mine[0], dx2 = mine[1];
  *local = core;
  fp_div_grad_s(dy, dx1, dx2, x1, x2, p, 3);
  float scratch = core == 0 && !*tm_last_error() ? *(float*)p->tile_data0 : 0;
  printf("core %d: %g %g, own %g, scratch %s\n", core, dx1[31], dx2[7], *local,
         scratch == scratch ? "as set" : "overwritten");
}

void main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    try_case(argv[i]);
    if (i + 1 < argc) sys_bar(2, 2);
  }
}
"""


def build(folder, text):
    (folder / "main.c").write_text(text)
    return compile_c(folder / "main.c", folder / "main", "--dsp")


def on_cores(mask):
    return {"env": {"TENSORMAP_CORE_MASK": str(mask)}}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    text = CASES.replace("private.c", str(EXAMPLES / "private.c"))
    return build(tmp_path_factory.mktemp("dsp"), text)


def test_the_shared_example(tmp_path):
    program = compile_c(EXAMPLES / "shared.c", tmp_path / "main", "--dsp")
    lines = [f"{kind}_div_grad_s: dx1[0] = 0.5, dx2[3] = -192" for kind in ("fp", "hp")]
    assert run(program, **on_cores("0x1f")).splitlines() == lines
    alone = attempt(program, env={})
    assert alone.returncode == 1
    assert "TENSORMAP_CORE_MASK" in alone.stderr


def test_the_private_example_has_memory_for_each_core(tmp_path):
    program = compile_c(EXAMPLES / "private.c", tmp_path / "main", "--dsp")
    for cores, options in ([0], {"env": {}}), ([1, 2, 5], on_cores("0b100110")):
        assert sorted(run(program, **options).splitlines()) == [
            f"core {dy - 1}, {name}: dx1[31] = {dy / x2:g}, dx2[7] = {-28 * dy / x2**2:g}"
            for dy in (core + 1 for core in cores)
            for name, x2 in (("float16", 4), ("float32", 2))
        ]
    for mask in "0", "four", "-1", "15 ", "", 2**32:
        refused = attempt(program, **on_cores(mask))
        assert (refused.returncode, refused.stdout) == (1, "")
        assert f"TENSORMAP_CORE_MASK is '{mask}'" in refused.stderr


def test_a_good_call_reaches_every_core_and_overwrites_the_scratch(cases):
    assert sorted(run(cases, "plain", "variables", **on_cores(3)).splitlines()) == [
        *["core 0: 1 -4, own 0, scratch overwritten"] * 2,
        *["core 1: 1 -4, own 1, scratch as set"] * 2,
    ]


MISTAKES = {
    "null": "fp_div_grad_s: tile_data1 is NULL",
    "unset": "tile_data0 is NULL, or was never set",
    "scratch on scratch": "tile_data1, which is scratch of 128 bytes, overlaps tile_data2",
    "scratch on data": "overlaps x2_data",
    "scratch on shape": "out_strides, which is scratch of 8 bytes, overlaps small_shape",
    "past the end": "tile_data0, of 128 bytes, runs past the end of private memory",
    "not zeroed": "indices is (-1, -1), but must be zeroed",
    "out_shape": "out_shape (4, 8) is not large_shape (1, 8)",
    "private": "dx1 is in private memory",
    "different": "passed different arrays",
    "mask": "names core 2, which TENSORMAP_CORE_MASK did not start",
    "barrier": "barrier 1 waits for 3 cores",
}


def test_each_mistake_is_reported_once_and_writes_nothing(cases):
    done = attempt(cases, *MISTAKES, **on_cores(3))
    assert done.returncode == 1
    for line, text in zip(done.stderr.splitlines(), MISTAKES.values(), strict=True):
        assert text in line
    assert done.stdout.count(" 0, own") == len(done.stdout.splitlines()) > 0


@pytest.mark.parametrize(
    ("case", "text"),
    [
        ("twice", "must be zeroed before each call"),
        ("float for half", "hp_div_grad_p: dx2 is a float*"),
        ("absent", "not every core of core_mask makes the call"),
        ("crash", "core 1 was killed: Segmentation fault"),
    ],
)
def test_one_mistake_fails_the_program_however_it_ends(cases, case, text):
    done = attempt(cases, case, **on_cores(3))
    assert done.returncode == 1
    assert done.stderr.count(text) == len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("int seven(void) { return 7; }\nvoid main(void) { seven(); }", 0),
        ("int main(void);\nint main(void) { return 3 * get_core_id(); }", 3),
        ("int main() {}", 0),
    ],
)
def test_the_exit_status_is_mains_if_it_has_one(text, status, tmp_path):
    assert attempt(build(tmp_path, text + "\n"), **on_cores(3)).returncode == status


@pytest.mark.parametrize("name", ["div_grad_private.c", "div_grad_shared.c"])
def test_the_hosts_examples_would_do_on_a_chip(name, tmp_path):
    assert run(compile_c(EXAMPLES.parent / name, tmp_path / "main", "--dsp"), env={})
