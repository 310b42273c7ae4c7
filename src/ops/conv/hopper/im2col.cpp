#include "ops/conv/hopper/im2col.hpp"

#include <numeric>

#include "blocks/matrix/packing.hpp"
#include "blocks/tiles/boxes.hpp"
#include "core/shape.hpp"
#include "ops/conv/gemm/repack.hpp"
#include "runtime/context.hpp"
#include "runtime/im2col.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::conv {

using namespace kernel;

namespace {

/// Lengths are multiples of this, which is at least 16 bytes.
constexpr int chunk = 8;

int channels_per_copy(const tiles::TileLayout& tile) { return tile.along == Along::k ? tile.depth : 64; }

/// How far the last window's corner lies past the image's last pixel.
std::int64_t overhang(const Im2colLayout& layout, int axis) {
  return (layout.result[axis] - 1) * layout.window.stride[axis] - layout.window.padding[axis] -
         (layout.image[axis] - 1);
}

std::int64_t padded_width(const Convolution& problem) {
  return round_up(problem.window.span(1, problem.y.shape(4)), chunk);
}

}  // namespace

Im2colLayout::Im2colLayout(const Convolution& problem, bool split, int depth)
    : split(split),
      window(problem.window),
      image_count(problem.images()),
      image(extent(problem.x)),
      result(extent(problem.y)),
      channels(problem.channels()) {
  const std::int64_t pitch = round_up(channels, chunk / std::gcd<std::int64_t>(chunk, window.stride.width));
  const std::int64_t taps = window.size.width;
  // Folding takes a copy of x, which outweighs its gain where that could be read in place in whole steps.
  const bool in_place = is_half(problem.dtype()) && channels % 32 == 0 && suits_tma(problem.x, 2);
  const bool gains = !in_place && 3 * ceil_div(taps * pitch, depth) <= 2 * taps;
  folded =
      problem.groups() == 1 && window.dilation.width == 1 && channels < depth && (gains || window.stride.width > 8);
  if (folded) {
    pixel_pitch = pitch;
    channels = taps * pitch;
    image.width = problem.y.shape(4);
    window.size.width = window.stride.width = 1;
    window.padding.width = 0;
    if (window.stride.height > 8 && window.padding.height == 0 &&
        result.height * window.stride.height <= image.height && window.reach(0) <= window.stride.height) {
      image_count *= result.height;
      image.height = window.stride.height;
      result.height = window.stride.height = 1;
    }
  }
  group_pitch = round_up(channels, problem.groups() == 1 ? chunk : depth);
}

bool Im2colLayout::fits() const {
  const auto is_byte = [](std::int64_t x) { return x >= INT8_MIN && x <= INT8_MAX; };
  for (int axis = 0; axis < 2; ++axis) {
    if (!is_byte(-window.padding[axis]) || !is_byte(overhang(*this, axis))) return false;
    if (window.stride[axis] > 8 || window.reach(axis) > 256) return false;
  }
  return true;
}

std::int64_t Im2colLayout::scratch_bytes(const Convolution& problem) const {
  const std::int64_t row = folded ? padded_width(problem) * pixel_pitch : image.width * problem.groups() * group_pitch;
  return image_count * image.height * row * (split ? 6 : itemsize(problem.dtype()));
}

Array Im2colLayout::images(const Convolution& problem) const {
  if (folded) {
    const Array rows = problem.x.slice(3, 0, image_count / problem.images() * image.height);
    const Array x = repack(permute_dims(rows, {0, 1, 3, 4, 2}),
                           {padded_width(problem), pixel_pitch, problem.window.padding.width, split});
    return runtime::as_strided(x, {x.shape(0) * image_count, image.height, image.width, channels},
                               {image.height * x.stride(2), x.stride(2), problem.window.stride.width * pixel_pitch, 1});
  }
  const Array view = permute_dims(join_groups(problem.x), {0, 2, 3, 1});
  if (!split && (problem.groups() == 1 || channels == group_pitch) && suits_tma(view, 3)) return view;
  const Array x = repack(permute_dims(problem.x, {1, 3, 4, 0, 2}), {problem.groups(), group_pitch, 0, split});
  return reshape(x, {x.shape(0), image.height, image.width, -1});
}

Im2colOperand::Im2colOperand(const tiles::TileLayout& tile)
    : tile_(tile),
      map_(tensor_map("x")),
      pixels_("x_pixels", false),
      blocks_per_tap_("blocks_per_tap", int32),
      taps_across_("taps_across", int32),
      images_(scalar("images", int32)),
      group_pitch_(scalar("group_pitch", int32)) {
  for (int axis = 0; axis < 2; ++axis) {
    const std::string name = axis == 0 ? "height" : "width";
    axes_[axis] = {scalar(name + "_stride", int32), scalar(name + "_padding", int32),
                   scalar(name + "_dilation", int32)};
  }
  when(local_id() == 0, [&] { sm90::prefetch_tensor_map(map_); });
}

void Im2colOperand::append(Arguments& arguments, const Convolution& problem, const Im2colLayout& layout,
                           const tiles::TileLayout& tile) {
  const Window& window = layout.window;
  runtime::Im2colOptions options{.pixels = tile.along == Along::k ? tile.lines : tile.depth,
                                 .channels = channels_per_copy(tile),
                                 .swizzle_bytes = tile.slab_bytes(),
                                 .round_to_tf32 = tile.dtype == float32};
  for (int axis = 0; axis < 2; ++axis) {
    options.lower[axis] = static_cast<int>(-window.padding[axis]);
    options.upper[axis] = static_cast<int>(overhang(layout, axis));
    options.steps[axis] = static_cast<int>(window.stride[axis]);
  }
  Argument& map = arguments.emplace_back(layout.images(problem));
  const Device device = problem.device();
  map.descriptor = std::make_shared<runtime::Descriptor>(
      device.info().offline
          ? runtime::Descriptor{}
          : dynamic_cast<runtime::Im2colEncoder&>(device.context().driver()).encode_im2col_map(map.array, options));

  Numbering::append(arguments, layout.image_count, layout.result, false);
  Divisor::append(arguments, ceil_div(layout.channels, options.channels), int32);
  Divisor::append(arguments, window.size.width, int32);
  arguments.insert(arguments.end(), {layout.image_count, layout.group_pitch});
  for (int axis = 0; axis < 2; ++axis) {
    arguments.insert(arguments.end(), {window.stride[axis], window.padding[axis], window.dilation[axis]});
  }
}

Im2colOperand::Corner Im2colOperand::corner(const Expr& pixel) const {
  const auto [image, row, column] = pixels_.place(pixel);
  return {image, row * axes_[0].stride - axes_[0].padding, column * axes_[1].stride - axes_[1].padding};
}

TermBlock Im2colOperand::block(const Expr& index) const {
  const auto [tap, in_tap] = blocks_per_tap_.divide(index);
  const auto [row, column] = taps_across_.divide(tap);
  return {row, column, in_tap * channels_per_copy(tile_)};
}

void Im2colOperand::load(const Expr& destination, const Expr& mbarrier, const Expr& group, const Corner& corner,
                         const TermBlock& block) const {
  for (int plane = 0; plane < tile_.planes; ++plane) {
    native({.text = "{ .reg .b16 across, down; cvt.u16.u32 across, %7; cvt.u16.u32 down, %8; "
                    "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
                    "[%0], [%1, {%3, %4, %5, %6}], [%2], {across, down}; }",
            .inputs = {destination + plane * tile_.plane_bytes(), map_, mbarrier, group * group_pitch_ + block.channel,
                       corner[2], corner[1], corner[0] + images_ * plane, block.column * axes_[1].dilation,
                       block.row * axes_[0].dilation}});
  }
}

tiles::GlobalTile Im2colOperand::pixels(const Expr& group, const TermsAt& terms_at) const {
  return {.boxes = [=, this](const Expr& pixel) {
    const Corner first = corner(pixel);
    return tiles::Boxes{tile_.bytes(), [=, this](const tiles::SharedTile& tile, const Expr& k, const Expr& mbarrier) {
                          load(address_of(tile), mbarrier, group, first, terms_at(k));
                        }};
  }};
}

tiles::GlobalTile Im2colOperand::terms(const Expr& group, const Expr& last_block) const {
  using tiles::box_side;
  return {.boxes = [=, this](const Expr& term) {
    std::vector<TermBlock> blocks;
    for (int slab = 0; slab < tile_.lines / box_side; ++slab)
      blocks.push_back(block(min(term / box_side + slab, last_block)));
    return tiles::Boxes{tile_.bytes(), [=, this](const tiles::SharedTile& tile, const Expr& k, const Expr& mbarrier) {
                          const Corner first = corner(k);
                          for (int slab = 0; slab < std::ssize(blocks); ++slab)
                            load(address_of(tile, slab * box_side), mbarrier, group, first, blocks[slab]);
                        }};
  }};
}

}  // namespace warploom::ops::conv
