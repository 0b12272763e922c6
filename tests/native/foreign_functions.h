/* The signatures in foreign_functions.c. Each function returns one of its arguments. */
#pragma once

#ifndef FOREIGN
#define FOREIGN /* the calling convention */
#endif

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef long long i64;

/* clang-format off */
/* Floating-point values and integers take turns in the first four places. */
#define ALTERNATING(X) X(float, a) X(i8, b) X(double, c) X(i16, d) X(float, e)
#define FLOATS_FIRST(X) X(double, a) X(float, b) X(float, c) X(i8, d)
#define INTEGERS_FIRST(X) X(i8, a) X(u16, b) X(int, c) X(double, d)
/* Narrow integers beyond Arm's eight registers, with gaps for alignment. */
#define NARROW(X) X(i8, a) X(u8, b) X(i16, c) X(u16, d) X(int, e) X(i8, f) X(i8, g) \
  X(i8, h) X(i16, i) X(u8, j) X(int, k) X(i8, l) X(i8, m) X(i64, n) X(u16, o)
/* As many of each kind as can be passed. */
#define MOST(X) X(i64, a) X(float, p) X(i64, b) X(double, q) X(i64, c) X(i64, d) X(float, r) \
  X(i64, e) X(i64, f) X(i64, g) X(double, s) X(i64, h) X(i64, i) X(float, t) X(i64, j) X(i64, k) \
  X(float, u) X(i64, l) X(i64, m) X(double, v) X(i64, n) X(i64, o) X(float, w)

#define FOREIGN_FUNCTIONS(X) \
  X(float, alternating, ALTERNATING, e) \
  X(i8, floats_first, FLOATS_FIRST, d) \
  X(double, integers_first, INTEGERS_FIRST, d) \
  X(i64, narrow, NARROW, n) \
  X(float, most, MOST, w)

#define AS_PARAMETER(type, name) , type name
/* clang-format on */
