// Strided tensors whose elements are read and written as one value type, whatever their dtype.
#pragma once
#include <cmath>
#include <complex>
#include <cstring>
#include <stdexcept>

#include "common.h"

using Value = std::complex<long double>;  // represents every int64 exactly
using Values = std::vector<Value>;
using Shape = std::vector<int64_t>;

struct Dtype {
  aclDataType id;
  std::string torch_name, cann_name;
  size_t size;
  Value (*load)(const void*);
  void (*store)(void*, Value);
};

template <typename Element>
Dtype define_dtype(aclDataType id, const char* torch_name, const char* cann_name) {
  auto load = [](const void* address) { return Value(*static_cast<const Element*>(address)); };
  auto store = [](void* address, Value value) {
    auto& element = *static_cast<Element*>(address);
    if constexpr (std::is_same_v<Element, bool>) element = value != Value(0);
    else if constexpr (std::is_integral_v<Element>) element = static_cast<int64_t>(value.real());
    else if constexpr (std::is_floating_point_v<Element>) element = value.real();
    else element = Element(value);
  };
  return {id, torch_name, cann_name, sizeof(Element), load, store};
}

// A 16-bit floating-point dtype. Stores round to nearest even.
template <int MANTISSA_BITS>
Dtype define_16_bit_dtype(aclDataType id, const char* torch_name, const char* cann_name) {
  static constexpr int ONE = 1 << MANTISSA_BITS, SIGN = 0x8000, INFINITY_BITS = SIGN - ONE;
  static constexpr int MIN_EXPONENT = 2 - (1 << (14 - MANTISSA_BITS));
  auto load = [](const void* address) {
    int bits = *static_cast<const uint16_t*>(address), magnitude_bits = bits & ~SIGN;
    int shift = std::max(magnitude_bits / ONE - 1, 0);
    long double magnitude = std::ldexp(magnitude_bits - shift * ONE, shift + MIN_EXPONENT - MANTISSA_BITS);
    if (magnitude_bits >= INFINITY_BITS) magnitude = magnitude_bits == INFINITY_BITS ? INFINITY : NAN;
    return Value(bits & SIGN ? -magnitude : magnitude);
  };
  auto store = [](void* address, Value value) {
    long double magnitude = std::abs(value.real());
    int bits = std::isnan(magnitude) ? SIGN - 1 : INFINITY_BITS;
    if (std::isfinite(magnitude)) {
      int exponent = std::max(std::ilogb(magnitude), MIN_EXPONENT);
      int mantissa = std::rint(std::ldexp(magnitude, MANTISSA_BITS - exponent));
      bits = std::min((exponent - MIN_EXPONENT) * ONE + mantissa, INFINITY_BITS);
    }
    *static_cast<uint16_t*>(address) = bits | (std::signbit(value.real()) ? SIGN : 0);
  };
  return {id, torch_name, cann_name, 2, load, store};
}

inline const auto& DTYPES = *new std::vector<Dtype>{  // never destroyed: the task queue can outlive static objects
    define_dtype<float>(ACL_FLOAT, "float32", "DT_FLOAT"),
    define_16_bit_dtype<10>(ACL_FLOAT16, "float16", "DT_FLOAT16"),
    define_16_bit_dtype<7>(ACL_BF16, "bfloat16", "DT_BFLOAT16"),
    define_dtype<double>(ACL_DOUBLE, "float64", "DT_DOUBLE"),
    define_dtype<int8_t>(ACL_INT8, "int8", "DT_INT8"),
    define_dtype<int16_t>(ACL_INT16, "int16", "DT_INT16"),
    define_dtype<int32_t>(ACL_INT32, "int32", "DT_INT32"),
    define_dtype<int64_t>(ACL_INT64, "int64", "DT_INT64"),
    define_dtype<uint8_t>(ACL_UINT8, "uint8", "DT_UINT8"),
    define_dtype<bool>(ACL_BOOL, "bool", "DT_BOOL"),
    define_dtype<std::complex<float>>(ACL_COMPLEX64, "complex64", "DT_COMPLEX64"),
    define_dtype<std::complex<double>>(ACL_COMPLEX128, "complex128", "DT_COMPLEX128"),
};

inline const Dtype& get_dtype(aclDataType id) {
  for (const auto& dtype : DTYPES)
    if (dtype.id == id) return dtype;
  throw std::runtime_error("The mock of CANN does not implement aclDataType " + std::to_string(id));
}

// Returns the element offsets in row-major order.
inline Shape get_offsets(const Shape& shape, const Shape& strides) {
  Shape offsets{0};
  for (size_t dimension = 0; dimension < shape.size(); ++dimension) {
    Shape expanded;
    for (int64_t offset : offsets)
      for (int64_t index = 0; index < shape[dimension]; ++index)
        expanded.push_back(offset + index * strides[dimension]);
    offsets = expanded;
  }
  return offsets;
}

// An aclTensor. An aclScalar is one with no dimensions, whose element is in `scalar_data`.
struct Tensor {
  const Dtype& dtype;
  Shape shape, strides;
  char* data;
  alignas(16) char scalar_data[16];

  // Returns the elements, broadcast to `target_shape`.
  Values read_values(const Shape& target_shape) const {
    Shape target_strides(target_shape.size(), 0);
    for (size_t offset_from_end = 1; offset_from_end <= std::min(shape.size(), target_shape.size()); ++offset_from_end)
      if (shape.end()[-offset_from_end] != 1) target_strides.end()[-offset_from_end] = strides.end()[-offset_from_end];
    Values values;
    for (int64_t offset : get_offsets(target_shape, target_strides))
      values.push_back(dtype.load(data + offset * dtype.size));
    return values;
  }
  Values read_values() const { return read_values(shape); }
  Value read_scalar() const { return dtype.load(data); }

  // Sets each element to `get_value(row-major index)`.
  template <typename Function>
  void write_values(Function get_value) const {
    size_t index = 0;
    for (int64_t offset : get_offsets(shape, strides)) dtype.store(data + offset * dtype.size, get_value(index++));
  }
};
