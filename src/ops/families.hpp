#pragma once

#include "runtime/op_table.hpp"

// Each family defines its function in its own register.cpp.
namespace warploom::ops {

void register_elementwise(runtime::OpTable& table);
void register_creation(runtime::OpTable& table);
void register_manipulation(runtime::OpTable& table);
void register_reduce(runtime::OpTable& table);
void register_scan(runtime::OpTable& table);
void register_sort(runtime::OpTable& table);
void register_softmax(runtime::OpTable& table);
void register_normalization(runtime::OpTable& table);
void register_matmul(runtime::OpTable& table);
void register_linalg(runtime::OpTable& table);
void register_attention(runtime::OpTable& table);
void register_rope(runtime::OpTable& table);
void register_conv(runtime::OpTable& table);
void register_pool(runtime::OpTable& table);
void register_fft(runtime::OpTable& table);
void register_search(runtime::OpTable& table);
void register_optim(runtime::OpTable& table);
void register_ode(runtime::OpTable& table);

}  // namespace warploom::ops
