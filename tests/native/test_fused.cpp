// Batches of random statements on shared grids, against a loop over their elements.
#include <deque>
#include <functional>
#include <random>
#include <thread>

#include "check.h"
#include "kernels/fused/arithmetic.h"
#include "kernels/fused/pool.h"
#include "kernels/fused/stages.h"

using namespace tensormap::fused;

namespace {

constexpr int64_t kGrids = 4, kRows = 40, kColumns = 240, kItem = sizeof(double);

double& element(const Operand& operand, int64_t row, int64_t column) {
  return *reinterpret_cast<double*>(operand.data + row * operand.strides[0] +
                                    column * operand.strides[1]);
}

template <class Operator>
void loop(char** arguments, const intptr_t* count, const intptr_t* strides, void*) {
  for (intptr_t i = 0; i < *count; ++i) {
    const auto at = [&](int k) { return reinterpret_cast<double*>(arguments[k] + i * strides[k]); };
    *at(2) = Operator()(*at(0), *at(1));
  }
}

class RandomBatch {
 public:
  explicit RandomBatch(unsigned seed) : random_(seed), memory(kGrids * kRows * kColumns) {
    for (double& value : memory) value = 0.5 + below(1000) / 1e3;
    for (int i = 0; i < 12; ++i) add_statement();
  }

  void run_by_element() {
    for (const Statement& statement : statements) {
      for (int64_t row = 0; row < statement.shape[0]; ++row) {
        for (int64_t column = 0; column < statement.shape[1]; ++column) {
          std::vector<double> values;
          for (const Step& step : statement.program->steps) {
            double value;
            std::memcpy(&value, step.item.data(), kItem);
            if (step.kind == Step::Kind::load) {
              value = element(statement.sources[step.source], row, column);
            } else if (step.kind == Step::Kind::loop) {
              double* arguments[] = {&values[step.inputs[0]], &values[step.inputs[1]], &value};
              const intptr_t one = 1, strides[3] = {};
              step.loop.function(reinterpret_cast<char**>(arguments), &one, strides, nullptr);
            }
            values.push_back(value);
          }
          element(statement.target, row, column) = values.back();
        }
      }
    }
  }

 private:
  int64_t below(int64_t bound) { return random_() % bound; }

  Operand window(int64_t grid, const Shape& shape) {
    const int64_t step = below(4) ? 1 : 2, first_row = below(3), flipped = below(6) == 0;
    double* const first = &memory[(grid * kRows + first_row + flipped * (shape[0] - 1)) * kColumns];
    return {reinterpret_cast<char*>(first + below(3)),
            kItem,
            {(flipped ? -kItem : kItem) * kColumns, step * kItem}};
  }

  // Keeps the values positive, so that none becomes a NaN.
  Value add_tree(Statement& statement, int64_t grid, int depth) {
    Step step;
    step.itemsize = kItem;
    if (depth > 0) {
      step.kind = Step::Kind::loop;
      step.arity = 2;
      step.inputs = {add_tree(statement, grid, depth - 1),
                     add_tree(statement, grid, static_cast<int>(below(depth)) - 1)};
      const bool adds = below(3);
      step.loop.function = adds ? loop<std::plus<>> : loop<std::divides<>>;
      step.arithmetic = adds ? Arithmetic::add : Arithmetic::divide;
    } else if (depth < 0 && below(2)) {
      const double constant = 1.7;
      std::memcpy(step.item.data(), &constant, kItem);
      step.uniform = true;
    } else {
      const int64_t other = below(kGrids);
      step.kind = Step::Kind::load;
      step.source = static_cast<int16_t>(statement.sources.size());
      statement.sources.push_back(other == grid ? statement.target
                                                : window(other, statement.shape));
    }
    return statement.program->add(step);
  }

  void add_statement() {
    Statement& statement = statements.emplace_back();
    Program& program = *(statement.program = &programs_.emplace_back());
    statement.shape = {2, {below(4) ? 37 : 5, 2 + below(110)}};
    const int64_t grid = below(kGrids);
    statement.target = window(grid, statement.shape);
    program.result = add_tree(statement, grid, 1 + static_cast<int>(below(4)));
    program.cost = 8;
    program.finish();
    if (below(2)) compile_arithmetic(statement);
  }

  std::mt19937 random_;
  std::deque<Program> programs_;

 public:
  std::vector<double> memory;
  std::vector<Statement> statements;
};

void batches_give_the_result_of_running_in_order(unsigned first_seed) {
  for (unsigned seed = first_seed; seed < first_seed + 25; ++seed) {
    RandomBatch expected(seed), tiled(seed);
    expected.run_by_element();
    std::vector<TileRecord> records;
    run_batch(tiled.statements, 4, &records);
    CHECK(tiled.memory == expected.memory);
    CHECK(records.size() > tiled.statements.size());
  }
}

}  // namespace

int main() {
  thresholds.tile_work = 1000;
  thresholds.tile_bytes = 4096;
  std::thread other(batches_give_the_result_of_running_in_order, 100);
  batches_give_the_result_of_running_in_order(0);
  other.join();
}
