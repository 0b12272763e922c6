#include "kernels/fused/statement.h"

#include <cfenv>

#include "kernels/fused/arithmetic.h"
#include "kernels/fused/evaluator.h"
#include "kernels/fused/reduction.h"

namespace tensormap::fused {
namespace {

void store(const Statement& statement, int64_t begin, int64_t end) {
  const Program& program = *statement.program;
  const Step& result = program.steps[program.result];
  const int64_t stride = result.uniform ? 0 : result.itemsize;
  const View target(statement.target, statement.shape);
  Evaluator evaluator(statement);
  const int64_t row = evaluator.best_run(target);
  const bool whole =
      target.adjacent(begin, end - begin) && evaluator.needs_no_buffer(begin, end - begin);
  for (int64_t count; begin < end; begin += count) {
    count = whole ? end - begin : evaluator.next_count(begin, end, row);
    if (program.mask >= 0) {
      const char* const values = evaluator.evaluate(begin, count);
      target.scatter_where(begin, count, evaluator.mask(), values, stride);
    } else {
      char* const place = target.adjacent(begin, count);
      const char* const values = evaluator.evaluate(begin, count, place);
      if (values != place) target.scatter(begin, count, values, stride);
    }
  }
}

struct Band {
  const Statement& statement;
  int64_t first, last;
};

void run_band(void* context) {
  const auto& [statement, first, last] = *static_cast<Band*>(context);
  const Program& program = *statement.program;
  if (std::fetestexcept(program.watched)) std::feclearexcept(program.watched);
  if (statement.reduction) return reduce_rows(statement, first, last);
  const int64_t row = statement.shape.size(1, statement.shape.ndim);
  int64_t begin = first * row;
  if (!program.instructions.empty()) begin = run_arithmetic(statement, begin, last * row);
  if (begin < last * row) store(statement, begin, last * row);
}

}  // namespace

int Statement::band_axis() const {
  if (!reduction || reduction->first > 0) return 0;
  return reduction->last < shape.ndim ? reduction->last : -1;
}

int64_t Statement::rows() const {
  const int axis = band_axis();
  return axis < 0 ? std::ssize(reduction->parts) - 1 : shape[axis];
}

void run_rows(const Statement& statement, int64_t first, int64_t last) {
  Band band{statement, first, last};
  Program& program = *statement.program;
  if (!program.supervise) {
    run_band(&band);
  } else if (!program.supervise(run_band, &band)) {
    program.doubtful = true;
  }
}

}  // namespace tensormap::fused
