// The numbers behind the names that we use, from the SPIR-V specification. A test holds them to its grammar.
#include <unordered_map>

#include "core/require.hpp"
#include "print/spirv/module.hpp"

namespace warploom::print::spirv {
namespace {

using Table = std::unordered_map<std::string_view, std::uint32_t>;

std::uint32_t look_up(const Table& table, std::string_view name) {
  const auto found = table.find(name);
  ensure(found != table.end(), "a SPIR-V name has no number");
  return found->second;
}

}  // namespace

// clang-format off
std::uint32_t number_of(std::string_view name) {
  static const Table& table = *new Table{
      // Opcodes
      {"OpExtension", 10}, {"OpExtInstImport", 11}, {"OpExtInst", 12}, {"OpMemoryModel", 14}, {"OpEntryPoint", 15},
      {"OpExecutionMode", 16}, {"OpCapability", 17}, {"OpTypeVoid", 19}, {"OpTypeBool", 20}, {"OpTypeInt", 21},
      {"OpTypeFloat", 22}, {"OpTypeVector", 23}, {"OpTypeArray", 28}, {"OpTypeRuntimeArray", 29}, {"OpTypeStruct", 30},
      {"OpTypePointer", 32}, {"OpTypeFunction", 33}, {"OpConstantTrue", 41}, {"OpConstantFalse", 42},
      {"OpConstant", 43}, {"OpConstantComposite", 44}, {"OpFunction", 54}, {"OpFunctionEnd", 56}, {"OpVariable", 59},
      {"OpLoad", 61}, {"OpStore", 62}, {"OpAccessChain", 65}, {"OpDecorate", 71}, {"OpMemberDecorate", 72},
      {"OpCompositeConstruct", 80}, {"OpCompositeExtract", 81}, {"OpCompositeInsert", 82},
      {"OpConvertFToU", 109}, {"OpConvertFToS", 110},
      {"OpConvertSToF", 111}, {"OpConvertUToF", 112}, {"OpUConvert", 113}, {"OpSConvert", 114}, {"OpFConvert", 115},
      {"OpConvertUToPtr", 120}, {"OpBitcast", 124}, {"OpFNegate", 127}, {"OpIAdd", 128}, {"OpFAdd", 129},
      {"OpISub", 130}, {"OpFSub", 131}, {"OpIMul", 132}, {"OpFMul", 133}, {"OpUDiv", 134}, {"OpSDiv", 135},
      {"OpFDiv", 136}, {"OpUMod", 137}, {"OpUMulExtended", 151}, {"OpLogicalEqual", 164}, {"OpLogicalNotEqual", 165},
      {"OpLogicalOr", 166}, {"OpLogicalAnd", 167}, {"OpLogicalNot", 168}, {"OpSelect", 169}, {"OpIEqual", 170},
      {"OpINotEqual", 171}, {"OpUGreaterThan", 172}, {"OpULessThan", 176}, {"OpSLessThan", 177},
      {"OpULessThanEqual", 178}, {"OpSLessThanEqual", 179}, {"OpFOrdEqual", 180}, {"OpFUnordNotEqual", 183},
      {"OpFOrdLessThan", 184}, {"OpFOrdLessThanEqual", 188}, {"OpShiftRightLogical", 194},
      {"OpShiftRightArithmetic", 195}, {"OpShiftLeftLogical", 196}, {"OpBitwiseOr", 197}, {"OpBitwiseXor", 198},
      {"OpBitwiseAnd", 199}, {"OpNot", 200}, {"OpBitFieldSExtract", 202}, {"OpBitFieldUExtract", 203},
      {"OpControlBarrier", 224}, {"OpMemoryBarrier", 225}, {"OpAtomicExchange", 229}, {"OpAtomicCompareExchange", 230},
      {"OpAtomicIAdd", 234}, {"OpAtomicSMin", 236}, {"OpAtomicUMin", 237}, {"OpAtomicSMax", 238}, {"OpAtomicUMax", 239},
      {"OpAtomicAnd", 240}, {"OpAtomicOr", 241}, {"OpLoopMerge", 246}, {"OpSelectionMerge", 247}, {"OpLabel", 248},
      {"OpBranch", 249}, {"OpBranchConditional", 250}, {"OpReturn", 253}, {"OpGroupNonUniformAny", 335},
      {"OpGroupNonUniformShuffle", 345}, {"OpGroupNonUniformShuffleXor", 346}, {"OpTypeCooperativeMatrixKHR", 4456},
      {"OpCooperativeMatrixLoadKHR", 4457}, {"OpCooperativeMatrixStoreKHR", 4458},
      {"OpCooperativeMatrixMulAddKHR", 4459},
      // GLSL.std.450
      {"RoundEven", 2}, {"Trunc", 3}, {"FAbs", 4}, {"SAbs", 5}, {"Floor", 8}, {"Ceil", 9}, {"Sqrt", 31}, {"FMin", 37},
      {"UMin", 38}, {"SMin", 39}, {"FMax", 40}, {"UMax", 41}, {"SMax", 42}, {"Fma", 50}, {"FindUMsb", 75},
      // AddressingModel
      {"Logical", 0}, {"PhysicalStorageBuffer64", 5348},
      // MemoryModel
      {"GLSL450", 1}, {"Vulkan", 3},
      // ExecutionModel
      {"GLCompute", 5},
      // ExecutionMode
      {"LocalSize", 17}, {"DenormPreserve", 4459}, {"SignedZeroInfNanPreserve", 4461}, {"RoundingModeRTE", 4462},
      // StorageClass
      {"Input", 1}, {"Uniform", 2}, {"Workgroup", 4}, {"Function", 7}, {"PushConstant", 9}, {"StorageBuffer", 12},
      {"PhysicalStorageBuffer", 5349},
      // Decoration
      {"Block", 2}, {"ArrayStride", 6}, {"BuiltIn", 11}, {"Aliased", 20}, {"Coherent", 23}, {"NonWritable", 24},
      {"Binding", 33}, {"DescriptorSet", 34}, {"Offset", 35}, {"NoSignedWrap", 4469},
      // BuiltIn
      {"WorkgroupId", 26}, {"LocalInvocationIndex", 29}, {"SubgroupId", 40}, {"SubgroupLocalInvocationId", 41},
      // MemoryAccess
      {"None", 0}, {"Aligned", 2}, {"Nontemporal", 4}, {"NonPrivatePointer", 32},
      // LoopControl
      {"DontUnroll", 2}, {"PartialCount", 256},
      // FPEncoding
      {"BFloat16KHR", 0},
      // CooperativeMatrixOperands
      {"MatrixASignedComponentsKHR", 1}, {"MatrixBSignedComponentsKHR", 2}, {"MatrixCSignedComponentsKHR", 4},
      {"MatrixResultSignedComponentsKHR", 8},
  };
  return look_up(table, name);
}

std::uint32_t number_of_capability(std::string_view name) {
  static const Table& table = *new Table{
      // Capability
      {"Shader", 1}, {"Float16", 9}, {"Float64", 10}, {"Int64", 11}, {"Int8", 39}, {"GroupNonUniform", 61},
      {"GroupNonUniformVote", 62}, {"GroupNonUniformShuffle", 65}, {"WorkgroupMemoryExplicitLayoutKHR", 4428},
      {"StorageBuffer16BitAccess", 4433}, {"StorageBuffer8BitAccess", 4448}, {"DenormPreserve", 4464},
      {"SignedZeroInfNanPreserve", 4466}, {"RoundingModeRTE", 4467}, {"BFloat16TypeKHR", 5116},
      {"BFloat16CooperativeMatrixKHR", 5118}, {"VulkanMemoryModel", 5345}, {"PhysicalStorageBufferAddresses", 5347},
      {"CooperativeMatrixKHR", 6022},
  };
  return look_up(table, name);
}
// clang-format on

}  // namespace warploom::print::spirv
