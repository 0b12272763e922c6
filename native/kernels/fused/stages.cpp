#include "kernels/fused/stages.h"

#include <cstdlib>

namespace tensormap::fused {

Thresholds thresholds;

namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kNarrowestColumns = 2048;  // bytes of each slice, in a band of columns
constexpr int64_t kTilesOfWork = 64;         // a tile of heavy work is this many of the smallest

Footprint footprint_of(const Operand& operand, const Shape& shape) {
  return Footprint(Strided{{},
                           reinterpret_cast<intptr_t>(operand.data),
                           operand.itemsize,
                           static_cast<size_t>(shape.ndim),
                           shape.extents.data(),
                           operand.strides.data()});
}

Region region_of(const Operand& operand, const Statement& statement, bool write) {
  const int axis = statement.band_axis();
  Shape row = statement.shape;
  if (axis >= 0) row.extents[axis] = 1;
  const Bounds bounds = bounds_of(operand, row);
  const int64_t stride = axis >= 0 ? operand.strides[axis] : 0;
  int64_t bytes = std::min<int64_t>(bounds.high - bounds.low, row.size() * kCacheLine);
  bytes = std::min(std::max(bytes, kCacheLine), std::abs(stride));
  if (axis < 0) bytes = row.size() * operand.itemsize / statement.rows();
  return {bounds, stride, bytes, write};
}

// Adds `region`, unless two bands could then conflict.
bool add_region(std::vector<Region>& regions, Region region, int64_t rows) {
  for (size_t i = 0; i < regions.size();) {
    const Region other = regions[i];
    const bool writes = region.write || other.write;
    Bounds row = region.first_row;
    row.include(other.first_row);
    const bool alike = region.stride == other.stride;
    if (!region.rows(0, rows).meets(other.rows(0, rows)) || (!writes && !alike)) {
      ++i;
      continue;
    }
    if (writes && (!alike || row.high - row.low > std::abs(region.stride))) return false;
    // Reads merge while they are near each other, as those of a stencil are.
    if (!writes && row.high - row.low > 8 * std::abs(region.stride) && region.stride) {
      ++i;
      continue;
    }
    region = {row, region.stride, std::max(region.row_bytes, other.row_bytes), writes};
    regions.erase(regions.begin() + i);
    i = 0;  // it has grown, and may now meet those that it passed
  }
  const Bounds& row = region.first_row;
  if (region.write && row.high - row.low > std::abs(region.stride)) return false;
  regions.push_back(region);
  return true;
}

bool add_regions(std::vector<Region>& regions, const Statement& statement) {
  const int64_t rows = statement.rows();
  for (const Operand& source : statement.sources) {
    if (!add_region(regions, region_of(source, statement, false), rows)) return false;
  }
  // Nothing but `join_parts` reads the results of parts.
  return statement.band_axis() < 0 ||
         add_region(regions, region_of(statement.target, statement, true), rows);
}

int64_t count_tiles(const Stage& stage, int workers) {
  int64_t bytes = 0, span = 0, most = stage.rows;
  for (const Region& region : stage.regions) {
    bytes += region.row_bytes * stage.rows;
    span = std::max(span, std::abs(region.stride) * stage.rows);
  }
  for (const Statement& statement : stage.statements) {
    const int axis = statement.band_axis();
    if (axis <= 0) continue;
    const int64_t slice =
        statement.shape.size(axis, statement.shape.ndim) * statement.target.itemsize;
    most = std::min({most, slice / kNarrowestColumns, int64_t{workers}});
  }
  // A strided operand costs more than its count of elements says.
  const int64_t work = std::max(stage.work, bytes);
  int64_t tiles = std::max({std::min<int64_t>(workers, work / thresholds.tile_work),
                            std::min(bytes / thresholds.tile_bytes, work / thresholds.tile_work),
                            work / (kTilesOfWork * thresholds.tile_work)});
  // A column of a large array is little work, but as one tile it would be a barrier.
  if (tiles <= 1 && span > 16 * thresholds.tile_bytes) tiles = span / (4 * thresholds.tile_bytes);
  if (tiles > workers) tiles = (tiles + workers - 1) / workers * workers;
  return std::clamp<int64_t>(tiles, 1, std::max<int64_t>(most, 1));
}

}  // namespace

Bounds Region::rows(int64_t first, int64_t last) const {
  const int64_t a = first * stride, b = (last - 1) * stride;
  return {first_row.low + std::min(a, b), first_row.high + std::max(a, b)};
}

void Stage::add_accesses(int64_t tile, std::vector<Access>& accesses) const {
  const int64_t first = first_row(tile), last = first_row(tile + 1);
  if (banded) {
    for (const Region& region : regions) {
      const Bounds bounds = region.rows(first, last);
      accesses.emplace_back(Footprint({}, bounds.low, bounds.high - bounds.low), region.write);
    }
    return;
  }
  const Statement& statement = statements.front();
  const int axis = statement.band_axis();
  Shape band = statement.shape;
  band.extents[axis] = last - first;
  const auto add = [&](Operand operand, bool write) {
    operand.data += first * operand.strides[axis];
    accesses.emplace_back(footprint_of(operand, band), write);
  };
  for (const Operand& source : statement.sources) add(source, false);
  add(statement.target, true);
}

void append_statement(Statement statement, int workers, std::vector<Statement>& batch) {
  const Shape shape = statement.shape;
  const int leading = statement.reduction ? statement.reduction->first : shape.ndim;
  if (leading < 2 || shape[0] >= 4 * workers ||
      statement.work() / shape[0] < 4 * workers * thresholds.tile_work) {
    return batch.push_back(std::move(statement));
  }
  const auto drop_first = [](Extents& extents) {
    std::shift_left(extents.begin(), extents.end(), 1);
    extents.back() = 0;
  };
  for (int64_t index = 0; index < shape[0]; ++index) {
    Statement slice = statement;
    const auto narrow = [&](Operand& operand) {
      operand.data += index * operand.strides[0];
      drop_first(operand.strides);
    };
    std::ranges::for_each(slice.sources, narrow);
    narrow(slice.target);
    drop_first(slice.shape.extents);
    --slice.shape.ndim;
    if (slice.reduction) --slice.reduction->first, --slice.reduction->last;
    append_statement(std::move(slice), workers, batch);
  }
}

std::vector<Stage> make_stages(std::span<const Statement> batch, int workers) {
  std::vector<Stage> stages;
  std::vector<Region> joined;
  for (const Statement& statement : batch) {
    Stage* stage = stages.empty() ? nullptr : &stages.back();
    if (stage && stage->banded && stage->rows == statement.rows() &&
        add_regions(joined = stage->regions, statement)) {
      stage->regions.swap(joined);
      stage->statements = {stage->statements.data(), stage->statements.size() + 1};
    } else {
      stage = &stages.emplace_back();
      stage->statements = {&statement, 1};
      stage->rows = statement.rows();
      stage->banded = add_regions(stage->regions, statement);
    }
    stage->work += statement.work();
  }
  for (Stage& stage : stages) stage.tiles = count_tiles(stage, workers);
  return stages;
}

bool share_bytes(const Operand& a, const Operand& b, const Shape& shape) {
  return bounds_of(a, shape).meets(bounds_of(b, shape)) &&
         overlaps(footprint_of(a, shape), footprint_of(b, shape));
}

}  // namespace tensormap::fused
