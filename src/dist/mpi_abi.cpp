#include "dist/mpi_abi.hpp"

#include <cstdint>
#include <map>

#include "core/host/libraries.hpp"
#include "core/log.hpp"
#include "core/require.hpp"

namespace warploom::dist {
namespace {

SharedLibrary load_mpi() {
  const auto open_mpi = host::names_here({.gnu_linux = {"libmpi.so.40"}, .macos = {"libmpi.40.dylib"}});
  const auto mpich = host::names_here({.gnu_linux = {"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"},
                                       .macos = {"libmpi.12.dylib"},
                                       .windows = {"impi.dll"}});
  // Each one's launcher has its own variable. Slurm's PMIx sets neither, and serves both.
  const bool is_open_mpi = !environment("OMPI_COMM_WORLD_SIZE").empty();
  const bool is_mpich = !is_open_mpi && !environment("PMI_SIZE").empty();
  std::vector<std::string> names = is_mpich ? mpich : open_mpi;
  if (!is_open_mpi && !is_mpich) names.insert(names.end(), mpich.begin(), mpich.end());
  for (const std::string& name : names) {
    if (const auto loaded = SharedLibrary::in_process(name)) return *loaded;
  }
  try {
    return SharedLibrary(names);
  } catch (const Unsupported& error) {
    fail<Unsupported>("dist.init: {} cannot be loaded ({}); install it, or add its folder to WARPLOOM_DRIVER_PATH",
                      is_mpich ? "MPICH" : "Open MPI", error.what());
  }
}

MpiAbi::Handle as_handle(std::intptr_t value) { return reinterpret_cast<MpiAbi::Handle>(value); }

}  // namespace

MpiAbi::MpiAbi() : library(load_mpi()), is_open_mpi_(library.find("ompi_mpi_comm_world") != nullptr) {}

MpiAbi::Handle MpiAbi::predefined(std::string_view name) const {
  if (is_open_mpi_) return library.address(fmt::format("ompi_mpi_{}", name).c_str());
  // Never destroyed, since exit handlers call MPI too.
  static const auto& mpich = *new std::map<std::string_view, int>{
      {"comm_world", 0x44000000}, {"errors_return", 0x54000001}, {"info_null", 0x1c000000}, {"op_max", 0x58000001},
      {"op_min", 0x58000002},     {"op_sum", 0x58000003},        {"byte", 0x4c00010d},      {"float", 0x4c00040a},
      {"double", 0x4c00080b},     {"int8_t", 0x4c000137},        {"int16_t", 0x4c000238},   {"int32_t", 0x4c000439},
      {"int64_t", 0x4c00083a},    {"uint8_t", 0x4c00013b},       {"uint16_t", 0x4c00023c},  {"uint32_t", 0x4c00043d},
      {"uint64_t", 0x4c00083e},
  };
  return as_handle(mpich.at(name));
}

void* MpiAbi::in_place() const { return as_handle(is_open_mpi_ ? 1 : -1); }

}  // namespace warploom::dist
