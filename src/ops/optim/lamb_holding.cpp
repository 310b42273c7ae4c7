// Resident workgroups take tiles in order, by ticket. Each updates a tile's moments, and holds its weights and updates
// in a ring in shared memory. When the ring comes round to that tile, its array's norms are usually known, and the new
// weights are stored. If they are not, the tile is dropped onto a list, and a second kernel forms its update again from
// the moments. Both ways give the same bits.
//
// A workgroup waits only for tiles whose tickets are lower than its own. Running workgroups have those, and the one
// with the lowest waits for nobody, so this finishes however few workgroups run at once.
#include "ops/optim/lamb_holding.hpp"

#include <algorithm>
#include <limits>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/optim/norm.hpp"
#include "ops/optim/rules.hpp"
#include "ops/optim/table_tile.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/handoff.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::optim {
namespace {

using namespace kernel;

// Measured on an H100. More threads at work spread over more tiles, and the first then waits longer for the last.
constexpr int workers = 256;
constexpr int tile_length = 2048;
constexpr int workgroups_per_unit = 2;
constexpr int warp = 32;
constexpr int width = 4;
constexpr int runs = tile_length / (workers * width);
/// Two more warps look after the workers. The second's first thread watches, and all of it publishes.
enum Role : std::uint16_t { fetcher = workers, watcher = fetcher + warp, publisher = watcher };
/// How many norms a warp joins at once, at each level of a tree over an array's tiles.
constexpr int fan_in = 256;

enum Tally : std::uint8_t { next_ticket, drop_count, finished_count, tally_count };
/// In the tree. The norms of weights and updates come first.
enum Record : std::uint8_t { record_arrivals = 2, record_length };
/// The tree starts with records that stay 0, for lanes that have no child.
constexpr int spare_records = warp;
/// What is concluded of an array.
enum Outcome : std::uint8_t { outcome_rate, outcome_unbias1, outcome_unbias2, outcome_length = 4 };

constexpr Streams moments = streams(first_moment, second_moment);
constexpr Streams weights = streams(param, master);

/// In tiles.
int ring_depth(const DeviceInfo& device) {
  // CUDA keeps 1 KiB for each workgroup, and the kernel needs another beside its ring.
  return ((device.max_shared_bytes + 1024) / workgroups_per_unit - 2048) / (2 * tile_length * itemsize(float32));
}

int workgroup_count(const DeviceInfo& device) { return workgroups_per_unit * device.compute_units; }

/// About how many of an array's last tiles are still held when its norms are known.
std::int64_t reach(const DeviceInfo& device) { return std::int64_t{ring_depth(device) - 1} * workgroup_count(device); }

// Workgroups pass each other numbers that are not negative, as words that are not 0. A word then shows by itself that
// it has arrived, where a flag would need a fence, which takes a third of a turn.
Expr marked(const Expr& x) { return bitcast(x, int32) | std::numeric_limits<std::int32_t>::min(); }
Expr unmarked(const Expr& word) { return abs(bitcast(word, float32)); }

/// Values that one thread leaves in shared memory for the others, in numbered boxes.
class Boxes {
 public:
  Boxes(std::initializer_list<std::pair<DType, int>> kinds, int boxes) {
    for (const auto& [dtype, count] : kinds)
      parts_.emplace_back(shared_memory(dtype, boxes * count, {.alignment = 8}), count);
  }
  void put(const Expr& box, const std::vector<Exprs>& values) const {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const auto& [memory, count] = parts_[i];
      for (int k = 0; k < count; ++k) memory[box * count + k] = values[i][k];
    }
  }
  std::vector<Exprs> get(const Expr& box) const {
    std::vector<Exprs> values;
    for (const auto& [memory, count] : parts_) {
      Exprs& part = values.emplace_back();
      for (int k = 0; k < count; ++k) part.push_back(memory.load(box * count + k));
    }
    return values;
  }

 private:
  std::vector<std::pair<Memory, int>> parts_;
};

class HoldingKernel {
 public:
  explicit HoldingKernel(const PassSpec& spec) : spec_(spec) {
    set_workgroup_size(publisher + warp);
    set_resident_workgroups(workgroups_per_unit);
  }

  void trace() const {
    when(local_id() == int{fetcher}, [&] { fetch(constant(0, int32)); });
    when(local_id() < depth_, [&] { held_.put(local_id(), {Exprs(4, constant(-1, int32))}); });
    barrier();
    Var<int> box(0, "box");
    Var<int> slot(0, "slot");
    Var<int> idle_turns(0, "idle_turns");
    loop_while([&] { return idle_turns < depth_; },
               [&] {
                 idle_turns += cast(!take_turn(box, slot), int32);
                 box = 1 - box;
                 slot = select(slot == depth_ - 1, 0, slot + 1);
               });
    when(local_id() == int{watcher}, [&] { leave(); });
  }

 private:
  /// The tile of this turn.
  struct Job {
    Expr ticket, place, step, unbias1, unbias2;
    Coefficients<Expr> c;
    TableTile tile;
  };
  Counter tally(Tally which) const { return {tallies_, int{which}}; }
  Expr is_live(const Job& job) const { return (job.ticket < tiles_) & job.tile.present; }

  /// What the publisher needs of a job, whose own box the fetcher may be filling again by then.
  struct Receipt {
    explicit Receipt(const std::vector<Exprs>& values)
        : ticket(values[0][0]),
          array(values[0][1]),
          place(values[0][2]),
          step(values[0][3]),
          siblings(values[0][4]),
          lr(values[1][0]),
          unbias1(values[1][1]),
          unbias2(values[1][2]) {}
    /// `siblings` is 0 if there is nothing to publish.
    Expr ticket, array, place, step, siblings, lr, unbias1, unbias2;
  };

  static std::vector<Expr*> needed(Coefficients<Expr>& c) {
    return {&c.lr, &c.sign, &c.decay, &c.gain1, &c.beta2, &c.gain2, &c.eps};
  }

  /// Takes a ticket, starts its tile on the way to the cache, and leaves all else that the workers will need.
  void fetch(const Expr& box) const {
    const Expr ticket = select(guard_.skip, tiles_, tally(next_ticket).draw());
    const Exprs owner = tables_.owner(min(ticket, tiles_ - 1));
    const Exprs row = tables_.row(owner[0]);
    const Expr step = Counter{counts_, 2 * owner[0]}.peek() + 1;
    const TableTile tile(spec_.walk, tables_, owner[0], owner[1], row);
    // At once: memory is fastest when tiles are read in the order of their addresses.
    when(ticket < tiles_, [&] { tile.prefetch(); });
    Coefficients<Expr> c = load_coefficients(numbers_, tile.group, float32);
    const Lamb lamb(c, cast(step, float32));
    Exprs reals{lamb.unbias1, lamb.unbias2};
    for (const Expr* field : needed(c)) reals.push_back(*field);
    jobs_.put(box, {row, {ticket, owner[0], owner[1], step}, reals});
  }

  Job read_job(const Expr& box) const {
    const std::vector<Exprs> values = jobs_.get(box);
    const Exprs& whole = values[1];
    const Exprs& reals = values[2];
    Job job{whole[0], whole[2], whole[3], reals[0], reals[1], {}, {spec_.walk, tables_, whole[1], whole[2], values[0]}};
    auto next = reals.begin() + 2;
    for (Expr* field : needed(job.c)) *field = *next++;
    return job;
  }

  /// Returns whether there was a tile left.
  Expr take_turn(const Expr& box, const Expr& slot) const {
    // Each role reads what it needs for itself, which keeps the others' values out of the workers' registers.
    const Vars held = make_vars(2 * runs * width, constant(0, float32), "held");
    when(local_id() < workers, [&] { update_moments(read_job(box), box, held); });
    when(local_id() == int{fetcher}, [&] {
      const Expr more = read_job(box).ticket < tiles_;
      when(more, [&] { fetch(1 - box); }).otherwise([&] { jobs_.put(1 - box, jobs_.get(box)); });
    });
    when(local_id() == int{watcher}, [&] { watch(read_job(box), box, slot); });
    barrier();
    when(local_id() < workers, [&] { exchange(box, slot, read(held)); });
    const Receipt receipt(receipts_.get(box));
    when((local_id() >= int{publisher}) & (receipt.siblings > 0), [&] { publish(receipt, box); });
    return assume_uniform(receipt.ticket) < tiles_;
  }

  /// `held` gets a whole tile's weights and then its updates.
  void update_moments(const Job& job, const Expr& box, const Vars& held) const {
    const Norm weight_norm(float32);
    const Norm update_norm(float32);
    const Lamb lamb(job.c, job.unbias1, job.unbias2);
    job.tile.for_each(is_live(job), [&](const Form& form) -> Visitor {
      return [&](Element& e) {
        const Expr update = lamb.advance(e, form, guard_.factor);
        weight_norm.add(e[param]);
        update_norm.add(update);
        if (e.lane < 0) return;
        held[e.lane] = e[param];
        held[runs * width + e.lane] = update;
      };
    });
    const Exprs sums = Norm::team_sums(warp, {&weight_norm, &update_norm});
    when(local_id() % warp == 0, [&] { warp_sums_.put(box * (workers / warp) + local_id() / warp, {sums}); });
  }

  void drop(const Expr& array, const Expr& place) const {
    dropped_.store_vector(2 * tally(drop_count).draw() + 2, Exprs{array, place});
  }

  /// Decides what becomes of the tile that this turn's will push out of the ring.
  void watch(const Job& job, const Expr& box, const Expr& slot) const {
    receipts_.put(box, {{job.ticket, job.tile.array, job.place, job.step, select(is_live(job), job.tile.siblings, 0)},
                        {job.c.lr, job.unbias1, job.unbias2}});
    const Exprs oldest = held_.get(slot).front();
    const Expr &array = oldest[0], &place = oldest[1], &step = oldest[2];
    const Expr is_held = is_live(job) & job.tile.is_whole();
    held_.put(slot,
              {{select(is_held, job.tile.array, -1), job.place, job.step, job.ticket - job.place + job.tile.siblings}});
    when(is_live(job) & !is_held, [&] { drop(job.tile.array, job.place); });

    const Exprs row = tables_.row(max(array, 0));
    when((array >= 0) & (array != known_array_), [&] {
      const Expr end = oldest[3];
      const Expr waits = (job.ticket >= tiles_) | (end <= job.ticket - patience_);
      const Counter rate{rates_, array};
      Var<int> word(rate.peek(), "word");
      loop_while([&] { return waits & (word == 0); }, [&] { word = rate.peek(); });
      when(word != 0, [&] {
        known_array_ = array;
        known_rate_ = unmarked(word);
      }).otherwise([&] { drop(array, place); });
    });
    leaving_.put(box, {row, {select(array == known_array_, array, -1), place, step}, {known_rate_}});
  }

  /// Stores the oldest tile's new weights, if it was not dropped, and puts this turn's in its slot.
  void exchange(const Expr& box, const Expr& slot, const Exprs& incoming) const {
    const auto at = [&](int run) { return ((slot * (2 * runs) + run) * workers + local_id()) * width; };
    const std::vector<Exprs> leaving = leaving_.get(box);
    const Expr& array = leaving[1][0];
    when(array >= 0, [&] {
      Exprs held;
      for (int run = 0; run < 2 * runs; ++run) {
        for (const Expr& value : ring_.load_vector(at(run), width)) held.push_back(value);
      }
      WalkSpec walk = spec_.walk;
      walk.sweep.reads = 0;
      walk.sweep.writes = weights;
      walk.sweep.whole_only = true;
      walk.strided = false;
      const TableTile tile(walk, tables_, array, leaving[1][1], leaving[0]);
      tile.for_each(constant(true, bool_), [&](const Form& form) -> Visitor {
        return [&, key = rounding_key(seed_, array, leaving[1][2])](Element& e) {
          e[param] = Lamb::moved(held[e.lane], held[runs * width + e.lane], leaving[2][0]);
          settle_weight(e, form, key);
        };
      });
    });
    for (int run = 0; run < 2 * runs; ++run)
      ring_.store_vector(at(run), std::span(incoming).subspan(run * width, width));
  }

  /// Hands the tile's norms up its array's tree. The last to arrive at a node joins its children, and goes on.
  void publish(const Receipt& job, const Expr& box) const {
    const Expr lane = local_id() - int{publisher};
    constexpr int warps = workers / warp;
    const Exprs sums = team_reduce_each({warps}, warp_sums_.get(box * warps + lane % warps).front(),
                                        [](const Expr& a, const Expr& b) { return a + b; });
    const Vars norms = make_vars(2, constant(0, float32), "norm");
    const auto keep = [&](const Exprs& values) {
      for (int i = 0; i < 2; ++i) norms[i] = values[i];
    };
    keep(Norm::roots(sums));

    const Expr& siblings = job.siblings;
    // Each level has a record for every tile, and a subtree uses that of its first.
    Var<std::int64_t> records(cast(job.ticket - job.place + spare_records, int64), "records");
    const auto record = [&](const Expr& place) { return (records + cast(place, int64)) * int{record_length}; };
    Var<int> stride(1, "stride");
    Var<bool> is_last(true, "is_last");
    loop_while([&] { return is_last & (stride < siblings); },
               [&] {
                 const Expr span = stride * min(fan_in, (1 << 30) / stride);
                 const Expr node = job.place & -span;
                 const Expr children = (min(siblings - node, span) + stride - 1) / stride;
                 const Counter arrivals{tree_, record(node) + int{record_arrivals}};
                 Var<int> earlier(0, "earlier");
                 when(lane == 0, [&] {
                   for (int i = 0; i < 2; ++i)
                     tree_.atomic(Atomic::exchange, record(job.place & -stride) + i, marked(norms[i]));
                   earlier = arrivals.draw();
                 });
                 is_last = shuffle(earlier, 0) == children - 1;
                 when(is_last, [&] {
                   when(lane == 0, [&] { arrivals.reset(); });
                   keep(join(children, lane, [&](const Expr& child) { return record(node + child * stride); }));
                 });
                 stride = span;
                 records += cast(tiles_, int64);
               });
    when(is_last & (lane == 0), [&] {
      const Expr rate = abs(job.lr * Lamb::ratio(norms[0], norms[1]));
      outcomes_.store_vector(job.array * int{outcome_length}, Exprs{rate, job.unbias1, job.unbias2, rate});
      rates_.atomic(Atomic::exchange, job.array, marked(rate));
      counts_.atomic(Atomic::exchange, 2 * job.array, job.step);
    });
  }

  /// Takes the children's norms, and leaves zeros. All have been sent, but a late one may need a second look.
  Exprs join(const Expr& children, const Expr& lane, const std::function<Expr(const Expr& child)>& record) const {
    const Vars words = make_vars(2 * fan_in / warp, constant(0, int32), "word");
    const auto child = [&](std::size_t i) { return lane + static_cast<int>(i / 2) * warp; };
    Var<bool> incomplete(true, "incomplete");
    loop_while([&] { return incomplete.get(); },
               [&] {
                 Expr any_missing = constant(false, bool_);
                 for (std::size_t i = 0; i < words.size(); ++i) {
                   // Without a branch, all are in flight together.
                   const Expr exists = child(i) < children;
                   const Expr place = select(exists, record(child(i)), cast(lane * 2, int64)) + static_cast<int>(i % 2);
                   words[i] = words[i] | tree_.atomic(Atomic::exchange, place, 0);
                   any_missing = any_missing | (exists & (words[i] == 0));
                 }
                 incomplete = any_missing;
               });
    const Norm weight_norm(float32);
    const Norm update_norm(float32);
    for (std::size_t i = 0; i < words.size(); ++i) (i % 2 == 0 ? weight_norm : update_norm).add(unmarked(words[i]));
    return Norm::roots(Norm::team_sums(warp, {&weight_norm, &update_norm}));
  }

  /// The last workgroup to leave puts the list's length at its head, and clears the tallies.
  void leave() const {
    tally(finished_count).arrive(group_count(), [&] {
      dropped_[0] = tally(drop_count).reset();
      tally(next_ticket).reset();
    });
  }

  const PassSpec& spec_;
  Tables tables_;
  Buffer counts_ = output("counts", int32);
  Buffer numbers_ = input("numbers", float32);
  Expr seed_ = scalar("seed", uint32);
  Buffer outcomes_ = output("outcomes", float32);
  Buffer dropped_ = output("dropped", int32);
  /// For each array, 0 until it is concluded, and then its marked rate.
  Buffer rates_ = output("rates", int32);
  Buffer tallies_ = output("tallies", int32);
  Buffer tree_ = output("tree", int32);
  Expr tiles_ = scalar("tiles", int32);
  /// A workgroup waits for an array whose last tile is at least this many tickets before its own.
  Expr patience_ = scalar("patience", int32);
  Guard guard_ = declare_guard(spec_, numbers_);

  int depth_ = ring_depth(target());
  Shared<float> ring_{depth_ * 2 * tile_length, {.name = "ring"}};
  /// For the tile in each slot: its array or -1, its place and step, and the ticket after its array's last.
  Boxes held_{{{int32, 4}}, depth_};
  // One turn's are written while the last turn's may still be read.
  Boxes jobs_{{{int64, row_length + 1}, {int32, 4}, {float32, 9}}, 2};
  Boxes leaving_{{{int64, row_length + 1}, {int32, 3}, {float32, 1}}, 2};
  Boxes receipts_{{{int32, 5}, {float32, 3}}, 2};
  Boxes warp_sums_{{{float32, 2 * Norm::scales}}, 2 * workers / warp};
  // The watcher's: the array that it last saw concluded.
  Var<int> known_array_{-1, "known_array"};
  Var<float> known_rate_{0.0f, "known_rate"};
};

void holding_kernel(const PassSpec& spec) { HoldingKernel(spec).trace(); }

/// Takes the list from its end, whose moments may still be in the cache.
void dropped_kernel(const PassSpec& spec) {
  set_workgroup_size(spec.walk.sweep.threads);
  sm90::await_earlier_kernels();
  const Tables tables;
  const Buffer counts = input("counts", int32);
  const Buffer numbers = input("numbers", float32);
  const Expr seed = scalar("seed", uint32);
  const Buffer outcomes = input("outcomes", float32);
  const Buffer dropped = input("dropped", int32);
  const Buffer rates = output("rates", int32);
  for (const Expr i : loop(global_id(int64), scalar("arrays", int64), cast(group_count(), int64) * workgroup_size()))
    rates[i] = 0;
  const Expr length = dropped[0];
  for (const Expr i : loop(group_id(), length, group_count(), {.unroll = 1})) {
    const Exprs owner = dropped.load_vector(2 * (length - i), 2);
    const TableTile tile(spec.walk, tables, owner[0], owner[1], tables.row(owner[0]));
    const Exprs outcome = outcomes.load_vector(tile.array * int{outcome_length}, outcome_length);
    const Lamb lamb(load_coefficients(numbers, tile.group, float32), outcome[outcome_unbias1],
                    outcome[outcome_unbias2]);
    const Expr key = rounding_key(seed, tile.array, counts[2 * tile.array]);
    tile.for_each(constant(true, bool_), [&](const Form& form) -> Visitor {
      return [&](Element& e) {
        e[param] = precise_weight(e, form.param_dtype);
        e[param] = Lamb::moved(e[param], lamb.direction(e), outcome[outcome_rate]);
        settle_weight(e, form, key);
      };
    });
  }
}

/// The tiles that have gradients, and those of them that are likely to be held.
std::pair<std::int64_t, std::int64_t> count_tiles(const ArraySet& arrays) {
  const std::int64_t most = reach(arrays.device().info());
  std::int64_t live = 0;
  std::int64_t held = 0;
  for (std::size_t i = 0; i < arrays.members().size(); ++i) {
    if (arrays.presence()[i] == '0') continue;
    const std::int64_t size = arrays.members()[i].param.size();
    live += std::max<std::int64_t>(ceil_div(size, tile_length), 1);
    held += std::min(size / tile_length, most);
  }
  return {live, held};
}

}  // namespace

bool HoldingLamb::accepts(const ArraySet& arrays, DType real) {
  const DeviceInfo& device = arrays.device().info();
  return arrays.is_table() && real == float32 && device.subgroup_width == warp && device.vector_bytes == 16 &&
         (device.capabilities.inline_ptx || device.backend == "cpu") && ring_depth(device) >= 2;
}

bool HoldingLamb::suits(ArraySet& arrays) {
  const DeviceInfo& device = arrays.device().info();
  if (!device.is_gpu || ring_depth(device) < 7) return false;
  // With less than this, a second pass finds everything in the cache.
  const std::int64_t held = count_tiles(arrays).second;
  return held >= reach(device) && 6 * held >= arrays.tile_starts(tile_length).back();
}

HoldingLamb::HoldingLamb(ArraySet& arrays) {
  const auto cleared = [&](std::size_t length) {
    const std::vector<std::int32_t> zeros(length);
    return Array(std::span(zeros), arrays.device());
  };
  const std::int64_t tiles = arrays.tile_starts(tile_length).back();
  int levels = 1;
  for (std::int64_t leaves = fan_in; leaves < tiles; leaves *= fan_in) ++levels;
  tallies_ = cleared(tally_count);
  tree_ = cleared((spare_records + levels * tiles) * record_length);
  rates_ = cleared(arrays.members().size());
}

void HoldingLamb::step(ArraySet& arrays, const Array& counts, const Array& numbers, GuardSpec guard,
                       const Arguments& guard_arguments, std::uint32_t seed) const {
  const Device device = arrays.device();
  const std::int64_t tiles = arrays.tile_starts(tile_length).back();
  const Array outcomes = empty({std::ssize(arrays.members()) * outcome_length}, {float32, device});
  const Array dropped = empty({2 * (tiles + 1)}, {int32, device});
  const int resident = workgroup_count(device.info());
  const std::int64_t patience = runtime::choose("optim.lamb.waits", 1, {0, 1}) != 0 ? resident / 2 : tiles;

  const Sweep first{moments | weights | streams(grad), moments, workers, tile_length, runs};
  arrays.launch(first, [&](const WalkSpec& walk, std::int64_t, Arguments arguments) {
    arguments.insert(arguments.end(),
                     {counts, numbers, seed, outcomes, dropped, rates_, tallies_, tree_, tiles, patience});
    arguments.insert(arguments.end(), guard_arguments.begin(), guard_arguments.end());
    Kernel("optim_lamb_hold", holding_kernel).launch(device, {.walk = walk, .guard = guard}, resident, arguments);
  });

  const auto [live, held] = count_tiles(arrays);
  const Sweep second{moments | weights, weights, workers, tile_length, runs};
  arrays.launch(second, [&](const WalkSpec& walk, std::int64_t, Arguments arguments) {
    arguments.insert(arguments.end(), {counts, numbers, seed, outcomes, dropped, rates_, rates_.size()});
    Kernel("optim_lamb_dropped", dropped_kernel).launch(device, {.walk = walk}, live - held + 4 * resident, arguments);
  });
}

}  // namespace warploom::ops::optim
