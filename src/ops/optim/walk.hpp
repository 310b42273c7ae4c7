#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "ops/optim/method.hpp"
#include "warploom/kernel/language.hpp"

// The kernel's side of walking many arrays in one launch: every array is cut into tiles, and a workgroup takes one.
// array_set.hpp is the host's side.
namespace warploom::ops::optim {

/// What the code for one array is specialised on.
struct Form {
  DType param_dtype = float32;
  DType grad_dtype = float32;
  Streams planes = 0;
  bool stochastic = false;

  DType state_dtype() const { return compute_dtype(param_dtype); }
  DType dtype(int stream) const;
  auto operator<=>(const Form&) const = default;
};

/// How a pass goes through its arrays.
struct Sweep {
  Streams reads = 0;
  Streams writes = 0;
  int threads = 256;
  /// Elements in a tile.
  int tile = 4096;
  /// Vectors that a thread loads from each stream before it uses the first.
  int unroll = 1;
  /// Every tile is known to be of full length, and aligned.
  bool whole_only = false;
  /// A workgroup starts early, and asks for its tile before it works anything out. Needs a table.
  bool prefetches = false;

  /// The streams that it reads or writes in an array of this form.
  Streams touches(const Form& form) const { return (reads | writes) & (form.planes | streams(param, grad)); }
  auto operator<=>(const Sweep&) const = default;
};

struct WalkSpec {
  Sweep sweep;
  /// A kernel has a branch for each.
  std::vector<Form> forms;
  /// How many arrays are bound as arguments; 0 if they are found through a table of addresses.
  int slots = 0;
  /// Whether any array in the table is laid out unlike its state.
  bool strided = false;
  /// Streams that are mostly not aligned for vectors. A thread takes the same neighbours, but one by one.
  Streams unaligned = 0;
  /// Of bound arrays.
  DType index_dtype = int32;
  auto operator<=>(const WalkSpec&) const = default;
};

/// One element of each stream that is read, in the state's dtype. The others are undefined.
struct Element : std::array<Expr, stream_count> {
  /// Its place in the state.
  Expr position;
  /// Which of its thread's elements it is in a full round of `Sweep::unroll` > 1 vectors, and otherwise -1.
  int lane = -1;
};

using Visitor = std::function<void(Element&)>;
/// Called once for each form, outside the loops.
using MakeVisitor = std::function<Visitor(const Form&)>;

/// The tile of the running workgroup.
class Tile {
 public:
  /// Sets the workgroup's size and declares the parameters that ArraySet::launch fills.
  static std::unique_ptr<Tile> declare(const WalkSpec& spec);
  virtual ~Tile() = default;

  /// Visits the elements, each in one thread, and stores the streams that the sweep writes. Holds no barrier.
  virtual void for_each(const Expr& enabled, const MakeVisitor& make_visitor) const = 0;

  // All int32 but the last.
  Expr array;
  Expr group;
  /// Among the tiles of all arrays: this one, and its array's first.
  Expr number;
  Expr first_number;
  /// How many its array has.
  Expr siblings;
  /// Whether its array has a gradient in this step.
  Expr present;
};

std::unique_ptr<Tile> table_tile(const WalkSpec& spec);
std::unique_ptr<Tile> bound_tile(const WalkSpec& spec);

using Buffers = std::array<kernel::Buffer, stream_count>;

/// A tile's elements in every stream.
struct Stretch {
  /// Their planes are the same. With several, `slot` says whose parameter and gradient are meant.
  std::vector<Buffers> slots;
  Expr slot;
  /// Where element 0 lies in each buffer.
  std::array<Expr, stream_count> starts;
  /// Element 0's place in the state.
  Expr position;
  /// int32.
  Expr length;
  /// Whether element 0 is aligned for vectors in every stream but those of `unaligned`.
  Expr aligned;
  Streams unaligned = 0;
};

/// Neighbours that a thread takes at once; a vector of the state's dtype.
int vector_width(const DeviceInfo& device, const Form& form);
std::string_view stream_name(int stream);

void walk_stretch(const Sweep& sweep, const Form& form, const Stretch& stretch, const Visitor& visit);
/// Where an element lies in each buffer.
using Locate = std::function<std::array<Expr, stream_count>(const Expr& element)>;
/// One element a thread, from element `first`.
void walk_singly(const Sweep& sweep, const Form& form, const Stretch& stretch, const Expr& first, const Locate& locate,
                 const Visitor& visit);

}  // namespace warploom::ops::optim
