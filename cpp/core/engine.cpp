#include "engine.hpp"

#include <condition_variable>
#include <limits>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>

#include "checked_ranges.hpp"
#include "gatherer.hpp"

namespace binweights::core {
namespace {

constexpr std::int64_t kLargestJointGrain = 1 << 21;     // Values.
constexpr std::int64_t kPaddedRun = 64 * os::kPageSize;  // From here on, a page more costs little.

// A mistake in a description must not become a wild access or a tensor with holes.
void validate(const Tensor& tensor) {
  const std::size_t rank = tensor.grid.size();
  bool ok = rank <= format::kMaxRank && !is_block(tensor.dtype) && tensor.block > 0;
  std::int64_t count = 1;
  for (const std::int64_t dim : tensor.grid) {
    ok = ok && dim >= 0 && !__builtin_mul_overflow(count, dim, &count) &&
         count <= static_cast<std::int64_t>(format::kMaxElements);
  }
  ok = ok && count % tensor.block == 0;
  for (const View& view : tensor.views) {
    ok = ok && view.start.size() == rank && view.shape.size() == rank &&
         view.strides.size() == rank && (view.fd >= 0 || !view.checksum) &&
         (view.codes.data == nullptr || (view.codes.end == 256 * 4 && width(view.dtype) == 1));
    for (const Factors& factors : view.factors) {
      ok = ok && factors.channels.lie_within(factors.values.end / 4);
    }
    for (std::size_t i = 0; ok && i < rank; ++i) {
      ok = view.start[i] >= 0 && view.shape[i] >= 0 &&
           view.shape[i] <= tensor.grid[i] - view.start[i];
    }
    if (ok) count -= product(view.shape);
  }
  if (!ok || count != 0) throw std::invalid_argument("a tensor's views do not fill its shape");
}

// Tiles hold whole blocks, and whole views where those have to be decoded.
Extents grain_of(const Tensor* tensors, std::size_t count) {
  const Tensor& tensor = tensors[0];
  Extents grain(tensor.grid.size(), 1);
  for (const Tensor* one = tensors; one != tensors + count; ++one) {
    Extents own = grain;
    for (const View& view : one->views) {
      if (!view.decode) continue;
      for (std::size_t i = 0; i < own.size(); ++i) own[i] = std::max(own[i], view.shape[i]);
    }
    // Pieces that cross, such as rows and columns, are decoded again rather than all held at once.
    const auto size = std::accumulate(own.begin(), own.end(), std::int64_t{1}, std::multiplies());
    if (one == tensors || size <= kLargestJointGrain) grain = own;
  }
  std::int64_t missing = tensor.block;
  for (std::size_t i = grain.size(); i-- > 0 && missing > 1;) {
    const std::int64_t step = tensor.grid[i] % missing == 0 ? missing : tensor.grid[i];
    grain[i] = (grain[i] + step - 1) / step * step;
    missing /= std::gcd(missing, tensor.grid[i]);
  }
  return grain;
}

// In a tile's axes, `out` is the stride within the whole tensor, in elements.
// Of a pair, the first is taken to be stored row-major, and the second's storage counts.
Cut cut_into_tiles(const Tensor* tensors, std::size_t count, const Sink& sink,
                   std::int64_t preferred_bytes, std::int64_t most_bytes) {
  const Tensor& tensor = tensors[count - 1];
  const View& view = tensor.views.front();
  Axes axes;
  for (std::size_t i = 0; i < tensor.grid.size(); ++i) {
    axes.push_back({tensor.grid[i], view.strides[i], 0});
  }
  pack(axes, &Axis::out, 1);
  const auto reads = [](const View& from) {
    return from.fd >= 0 ? CutRule::Side{16, (16 << 10) / pitch(from)}
                        : CutRule::Side{1, from.decode ? 0 : 512 / pitch(from)};
  };
  std::int64_t out = 0;
  for (std::size_t i = 0; i < count; ++i) out += width(tensors[i].dtype);
  // A scattered write costs hundreds of reads: it takes a lock, and goes through the page cache.
  const CutRule::Side writes = count > 1                ? reads(tensors[0].views.front())
                               : sink.wants_long_runs() ? CutRule::Side{8192, (512 << 10) / out}
                                                        : CutRule::Side{1, 512 / out};
  return {axes,
          grain_of(tensors, count),
          {reads(view), writes, preferred_bytes / out, most_bytes / out}};
}

// The distinct checksums of the views that `wanted` accepts.
template <class Wanted>
std::vector<Checked> ranges_of(const std::vector<Tensor>& tensors, Wanted wanted) {
  std::vector<Checked> ranges;
  std::set<std::tuple<int, std::int64_t, std::int64_t, std::uint32_t>> seen;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    for (const View& view : tensors[i].views) {
      if (!view.checksum || !wanted(i, view)) continue;
      const Checksum& checksum = *view.checksum;
      if (seen.emplace(view.fd, checksum.offset, checksum.size, checksum.crc).second) {
        ranges.push_back({i, view.fd, checksum});
      }
    }
  }
  return ranges;
}

std::int64_t total_bytes(const std::vector<Tensor>& tensors) {
  std::int64_t total = 0;
  for (const Tensor& tensor : tensors) {
    if (__builtin_add_overflow(total, bytes_of(tensor), &total)) throw std::bad_alloc();
  }
  return total;
}

// Whether more threads would not take memory from tiles that need it.
bool tiles_stay_small(const std::vector<Tensor>& tensors) {
  return std::all_of(tensors.begin(), tensors.end(), [](const Tensor& tensor) {
    if (bytes_of(tensor) < (8 << 20)) return true;
    const View& view = tensor.views.front();
    return !view.decode && is_packed(axes_of(view), &Axis::in, pitch(view));
  });
}

// Whether threads may fill one tile together. A piece that is decoded must go to one thread, and
// so must a tile that the sink computes on, or the others would wait for that.
bool can_share_tiles(const std::vector<Tensor>& tensors, const Sink& sink) {
  if (!sink.wants_long_runs() || sink.takes_pairs()) return false;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto& views = tensors[i].views;
    const auto is_decoded = [](const View& view) { return static_cast<bool>(view.decode); };
    if (sink.digests(i) || std::any_of(views.begin(), views.end(), is_decoded)) return false;
  }
  return true;
}

// How the memory is shared. Decoding needs some of it, for its libraries and on every thread,
// and a sink that computes what it writes collects that on every thread.
class Budget {
 public:
  Budget(const std::vector<Tensor>& tensors, const Sink& sink, const Settings& settings)
      : least_(settings.tile_bytes), memory_(settings.memory - settings.memory / 8) {
    for (const Tensor& tensor : tensors) {
      for (const View& view : tensor.views) {
        // A piece may be held three times: as stored, inflated and unshuffled.
        if (view.decode) scratch_ = std::max(scratch_, 3 * product(view.shape) * pitch(view));
      }
    }
    if (scratch_ > 0) memory_ -= settings.memory / 8;
    bool collects = false;
    for (std::size_t i = 0; i < tensors.size(); ++i) collects = collects || sink.digests(i);
    if (collects && sink.wants_long_runs()) scratch_ += settings.tile_bytes;
  }

  std::int64_t most_threads() const {
    return scratch_ > 0 ? std::max<std::int64_t>(memory_ / (least_ + scratch_), 2)
                        : std::numeric_limits<int>::max();
  }

  std::int64_t tile_bytes(int threads) const {
    const std::int64_t share = memory_ / threads;
    return std::max(share - scratch_, std::min(share, least_));
  }

 private:
  std::int64_t least_;
  std::int64_t memory_;
  std::int64_t scratch_ = 0;
};

class Stream {
 public:
  Stream(const std::vector<Tensor>& tensors, Sink& sink, const Settings& settings)
      : tensors_(tensors),
        sink_(sink),
        settings_(settings),
        group_(sink.takes_pairs() ? 2 : 1),
        shares_(can_share_tiles(tensors, sink)),
        budget_(tensors, sink, settings),
        crew_(settings, total_bytes(tensors),
              sink.waits() && (shares_ || tiles_stay_small(tensors)) ? 2 : 1,
              budget_.most_threads()),
        flushed_(tensors.size()) {
    std::size_t views = 0;
    for (const Tensor& tensor : tensors) {
      first_view_.push_back(views);
      views += tensor.views.size();
    }
    crcs_ = std::vector<std::atomic<std::uint32_t>>(views);
    // Leave a few tiles, so that one can be read while another is written.
    const std::int64_t total = total_bytes(tensors);
    const std::int64_t threads = crew_.size();
    shares_ = shares_ && threads > 1;
    if (shares_) {
      own_bytes_ = std::min(settings.tile_bytes, settings.memory / 4 / threads);
      most_bytes_ = std::min((settings.memory - threads * own_bytes_) / 2, total / 4);
      most_bytes_ = std::max(most_bytes_, own_bytes_);
    } else {
      most_bytes_ = std::min(std::max(total / 4, 2 * settings.tile_bytes) / threads,
                             budget_.tile_bytes(crew_.size()));
      own_bytes_ = std::min(settings.tile_bytes, most_bytes_);
    }
  }

  std::vector<std::int64_t> run() {
    std::vector<std::unique_ptr<Sink::Lane>> lanes(static_cast<std::size_t>(crew_.size()));
    for (auto& lane : lanes) lane = sink_.lane();
    crew_.run([&](int worker) { work(*lanes[static_cast<std::size_t>(worker)]); });
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::atomic<std::uint32_t>* crc = crcs_.data() + first_view_[i];
      for (const View& view : tensors_[i].views) {
        const std::uint32_t found = *crc++;
        if (view.checksum && found != view.checksum->crc && covers_its_checksum(view)) {
          throw ChecksumError(i, view.fd);
        }
      }
    }
    return {flushed_.begin(), flushed_.end()};
  }

 private:
  // A tile, and its place in its tensor.
  struct Piece {
    std::size_t tensor = 0;
    Tile tile;
    Axes runs;  // `in` is the stride in the tile, in bytes, and `out` that in the tensor.
    std::int64_t run = 0;
    std::int64_t first = 0;
  };

  // A large tile that all threads fill, part by part. Whoever finishes it hands it to the sink,
  // while the others go on to the next. So its size does not depend on the number of threads.
  struct SharedTile {
    os::Buffer buffer;
    Piece piece;
    std::unique_ptr<Cut> parts;  // Null while the tile is free.
    std::int64_t claimed = 0;
    std::atomic<std::int64_t> filled = 0;
  };

  // Some tiles of tensor `begin`, or all of the small tensors in [begin, end), or else part
  // `first_tile` of a shared tile.
  struct Task {
    std::size_t begin;
    std::size_t end;
    std::int64_t first_tile;
    std::int64_t end_tile;
    SharedTile* shared = nullptr;
  };

  // What one thread works with.
  struct Worker {
    Gatherer gatherer;
    os::Buffer buffer;
    Sink::Lane& lane;
  };

  std::int64_t preferred_bytes(std::size_t number) const {
    return sink_.digests(number) ? settings_.strip_bytes : own_bytes_;
  }

  Cut tiles_of(std::size_t number) const {
    return cut_into_tiles(&tensors_[number], group_, sink_, preferred_bytes(number), most_bytes_);
  }

  std::int64_t group_bytes(std::size_t number) const {
    return bytes_of(tensors_[number]) + (group_ > 1 ? bytes_of(tensors_[number + 1]) : 0);
  }

  std::optional<Task> claim() {
    std::unique_lock lock(mutex_);
    while (filling_ == nullptr && shared_[0].parts && shared_[1].parts) {
      freed_.wait_for(lock, std::chrono::milliseconds(20));
      lock.unlock();
      crew_.advance(0);
      lock.lock();
    }
    if (filling_ != nullptr) return claim_part();
    Task task = {next_tensor_, next_tensor_, 0, std::numeric_limits<std::int64_t>::max()};
    // Count each tensor as 2 KiB more, for the work that it takes whatever its size.
    for (std::int64_t bytes = 0; task.end < tensors_.size(); task.end += group_) {
      bytes += group_bytes(task.end);
      if (bytes > own_bytes_) break;
      bytes += 2 << 10;
    }
    if (task.end > task.begin) {
      next_tensor_ = task.end;
      return task;
    }
    if (task.begin == tensors_.size()) return std::nullopt;
    if (next_tile_ == 0) tile_count_ = tiles_of(task.begin).count();
    // Small tiles go in batches, whose results are long enough to write once they have shrunk.
    // So do those of a large array, or two threads would often clear the same new huge page.
    const bool batches =
        sink_.digests(task.begin) || (sink_.place(task.begin) != nullptr && tile_count_ >= 32);
    const std::int64_t batch = batches ? 4 * settings_.tile_bytes : 0;
    const std::int64_t tiles = batch / (group_bytes(task.begin) / tile_count_);
    task.first_tile = next_tile_;
    task.end_tile = next_tile_ =
        std::min(next_tile_ + std::max<std::int64_t>(tiles, 1), tile_count_);
    task.end += group_;
    if (next_tile_ == tile_count_) {
      next_tile_ = 0;
      next_tensor_ = task.end;
    }
    return shares_ && share(task.begin, task.first_tile) ? claim_part() : task;
  }

  // Opens a tile to all threads, if it is too large for one.
  bool share(std::size_t number, std::int64_t tile_number) {
    SharedTile& shared = shared_[shared_[0].parts ? 1 : 0];
    shared.piece = piece_of(number, tiles_of(number), tile_number);
    const Axes& axes = shared.piece.tile.axes;
    const std::int64_t most = std::max<std::int64_t>(own_bytes_ / width(tensors_[number].dtype), 1);
    if (element_count(axes) <= most) return false;
    lay_out(shared.piece, shared.buffer);
    shared.parts =
        std::make_unique<Cut>(axes, Extents(axes.size(), 1), CutRule{{32, 0}, {1, 0}, most, most});
    shared.claimed = shared.filled = 0;
    filling_ = &shared;
    return true;
  }

  Task claim_part() {
    const Task task = {0, 0, filling_->claimed++, 0, filling_};
    if (filling_->claimed == filling_->parts->count()) filling_ = nullptr;
    return task;
  }

  void work(Sink::Lane& lane) {
    Worker worker = {{settings_, kernels_of(settings_), crew_}, {}, lane};
    while (const std::optional<Task> task = claim()) {
      if (task->shared != nullptr) move_part(*task->shared, task->first_tile, worker);
      for (std::size_t number = task->begin; number < task->end; number += group_) {
        if (bytes_of(tensors_[number]) == 0) continue;
        const Cut tiles = tiles_of(number);
        const std::int64_t end = std::min(task->end_tile, tiles.count());
        for (std::int64_t i = task->first_tile; i < end; ++i) move_tile(number, tiles, i, worker);
      }
    }
    worker.gatherer.finish();
    lane.finish();
  }

  void fill(std::size_t number, const Tile& tile, Worker& worker) {
    std::atomic<std::uint32_t>* crcs = crcs_.data() + first_view_[number];
    flushed_[number] += worker.gatherer.fill(tensors_[number], number, tile, crcs);
  }

  static Piece piece_of(std::size_t number, const Cut& tiles, std::int64_t tile_number) {
    Piece piece;
    piece.tensor = number;
    piece.runs = piece.tile.axes = tiles.piece(tile_number, piece.tile.start);
    for (std::size_t i = 0; i < piece.runs.size(); ++i) {
      piece.first += piece.tile.start[i] * piece.runs[i].out;
    }
    piece.run = take_run(piece.runs, &Axis::out, 1);
    return piece;
  }

  // Gives the tile its memory. Long runs each start where in a page the sink wants them.
  void lay_out(Piece& piece, os::Buffer& buffer) const {
    const std::int64_t size = width(tensors_[piece.tensor].dtype);
    const bool padded =
        sink_.waits() && !sink_.digests(piece.tensor) && piece.run * size >= kPaddedRun;
    std::int64_t bytes = size;
    for (std::size_t i = piece.tile.axes.size(); i-- > 0;) {
      Axis& axis = piece.tile.axes[i];
      if (padded) bytes += (axis.out * size - bytes) & (os::kPageSize - 1);
      axis.out = bytes;
      if (i < piece.runs.size()) piece.runs[i].in = bytes;
      bytes *= axis.extent;
    }
    if (group_ > 1) {
      bytes = aligned(bytes) + bytes / size * width(tensors_[piece.tensor + 1].dtype);
    }
    // Growing in one step saves clearing fresh pages again; untouched ones cost nothing.
    if (bytes > own_bytes_ + own_bytes_ / 16)
      bytes = std::max(bytes, most_bytes_ + most_bytes_ / 16);
    piece.tile.data =
        buffer.at_least(bytes + os::kPageSize) + sink_.page_offset(piece.tensor, piece.first);
  }

  static void hand_over(const Piece& piece, Sink::Lane& lane) {
    for_each(piece.runs, [&](std::int64_t from, std::int64_t to) {
      lane.take(piece.tensor, piece.first + to, piece.tile.data + from, piece.run);
    });
  }

  void move_tile(std::size_t number, const Cut& tiles, std::int64_t tile_number, Worker& worker) {
    const std::int64_t size = width(tensors_[number].dtype);
    Piece piece = piece_of(number, tiles, tile_number);
    Tile& tile = piece.tile;
    worker.lane.begin(number, piece.first);
    if (std::byte* place = sink_.place(number); place != nullptr) {
      for (Axis& axis : tile.axes) axis.out *= size;
      tile.data = place + piece.first * size;
      if (piece.run * size >= kPaddedRun) os::take_pages(tile.data, piece.run * size);
      fill(number, tile, worker);
      return;
    }
    lay_out(piece, worker.buffer);
    fill(number, tile, worker);
    if (group_ == 1) {
      hand_over(piece, worker.lane);
      return;
    }
    const std::int64_t count = element_count(tile.axes);
    Tile second = tile;
    pack(second.axes, &Axis::out, width(tensors_[number + 1].dtype));
    second.data += aligned(count * size);
    fill(number + 1, second, worker);
    worker.lane.take(number, piece.first, tile.data, count);
  }

  void move_part(SharedTile& shared, std::int64_t number, Worker& worker) {
    const Piece& piece = shared.piece;
    const std::int64_t count = shared.parts->count();
    Tile part;
    part.axes = shared.parts->piece(number, part.start);
    part.data = piece.tile.data;
    for (std::size_t i = 0; i < part.axes.size(); ++i) {
      part.data += part.start[i] * part.axes[i].out;
      part.start[i] += piece.tile.start[i];
    }
    worker.lane.begin(piece.tensor, piece.first);
    fill(piece.tensor, part, worker);
    if (++shared.filled < count) return;
    hand_over(piece, worker.lane);
    const std::scoped_lock lock(mutex_);
    shared.parts.reset();
    freed_.notify_all();
  }

  const std::vector<Tensor>& tensors_;
  Sink& sink_;
  const Settings& settings_;
  std::size_t group_;  // Tensors whose tiles are gathered together.
  bool shares_;
  Budget budget_;
  Crew crew_;
  std::int64_t own_bytes_ = 0;   // Of a tile that has no reason to grow,
  std::int64_t most_bytes_ = 0;  // and of one that has.
  std::vector<std::size_t> first_view_;
  std::vector<std::atomic<std::uint32_t>> crcs_;
  std::vector<std::atomic<std::int64_t>> flushed_;

  std::mutex mutex_;
  std::size_t next_tensor_ = 0;
  std::int64_t next_tile_ = 0;
  std::int64_t tile_count_ = 0;
  std::array<SharedTile, 2> shared_;
  SharedTile* filling_ = nullptr;  // The one with parts that nobody has claimed.
  std::condition_variable freed_;
};

}  // namespace

std::vector<std::int64_t> stream(const std::vector<Tensor>& tensors, Sink& sink,
                                 const Settings& settings) {
  for (const Tensor& tensor : tensors) validate(tensor);
  for (std::size_t i = 0; sink.takes_pairs() && i < tensors.size(); i += 2) {
    if (tensors[i].grid != tensors.at(i + 1).grid) throw std::invalid_argument("not a pair");
  }
  const auto not_covered = [](std::size_t, const View& view) { return !covers_its_checksum(view); };
  verify_ranges(ranges_of(tensors, not_covered), settings);
  // A wild value may be damage, and then that is the cause to report.
  const auto blame_damage = [&](std::size_t tensor) {
    const auto failed = [&](std::size_t number, const View&) { return number == tensor; };
    verify_ranges(ranges_of(tensors, failed), settings);
  };
  try {
    return Stream(tensors, sink, settings).run();
  } catch (const CastError& error) {
    blame_damage(error.tensor);
    throw;
  } catch (const QuantizeError& error) {
    blame_damage(error.tensor);
    throw;
  }
}

void verify(const std::vector<Tensor>& tensors, const Settings& settings) {
  verify_ranges(ranges_of(tensors, [](std::size_t, const View&) { return true; }), settings);
}

}  // namespace binweights::core
