// The aclnn operators. torch_npu calls aclnnXGetWorkspaceSize in the Python thread, and aclnnX in its task queue.
// It destroys the arguments only after aclnnX, so a kernel may keep pointers to them.
#include <algorithm>
#include <functional>
#include <memory>
#include <random>

#include "tensor.h"

namespace {
constexpr int ACLNN_ERR_PARAM_INVALID = 161002, ACLNN_ERR_RUNTIME_ERROR = 361001;

using TensorList = std::vector<std::unique_ptr<Tensor>>;

struct Executor {
  std::function<void()> kernel;
  bool fails_at_launch;
};

// The variable `setting` holds entries such as "aclnnAbs aclnnNeg:float32,int64". No dtype list means every dtype.
bool is_listed(const char* setting, const std::string& operator_name, const Dtype& dtype) {
  for (const auto& entry : split_string(get_setting(setting), ' ')) {
    auto parts = split_string(entry, ':');
    if (parts.empty() || parts[0] != operator_name) continue;
    if (parts.size() == 1) return true;
    auto dtype_names = split_string(parts[1], ',');
    if (std::count(dtype_names.begin(), dtype_names.end(), dtype.torch_name)) return true;
  }
  return false;
}

int create_executor(const char* name, const Dtype& dtype, std::function<void()> kernel, Executor** executor) {
  if (is_listed("MOCK_CANN_DTYPE_ERRORS", name, dtype)) {
    std::string supported_dtypes;
    for (const auto& other : DTYPES)
      if (!is_listed("MOCK_CANN_DTYPE_ERRORS", name, other)) supported_dtypes += other.cann_name + ",";
    return report_error(
        ACLNN_ERR_PARAM_INVALID, "AclNN_Parameter_Error(EZ1001): Tensor self not implemented for " + dtype.cann_name +
                                     ", should be in dtype support list [" + supported_dtypes + "].");
  }
  *executor = new Executor{kernel, is_listed("MOCK_CANN_LAUNCH_ERRORS", name, dtype)};
  return ACL_SUCCESS;
}

int launch_kernel(std::unique_ptr<Executor> executor, aclrtStream stream) {
  if (executor->fails_at_launch)
    return report_error(ACLNN_ERR_RUNTIME_ERROR, "AclNN_Runtime_Error(EZ9903): rtKernelLaunchWithHandleV2 failed.");
  try {
    if (!capture_kernel(stream, executor->kernel)) executor->kernel();
  } catch (const std::exception& error) {
    return report_error(ACLNN_ERR_RUNTIME_ERROR, error.what());
  }
  return ACL_SUCCESS;
}

// Sets `out` to `function(a, b)` for the elements of the broadcast inputs.
void map_elements(Tensor* first, Tensor* second, Tensor* out, const std::function<Value(Value, Value)>& function) {
  Values a = first->read_values(out->shape), b = second->read_values(out->shape);
  out->write_values([&](size_t index) { return function(a[index], b[index]); });
}

// Folds `dimensions` of `self` with `function`. An empty list means all dimensions.
void reduce_elements(
    Tensor* self, const Shape& dimensions, Tensor* out, Value initial_value,
    const std::function<Value(Value, Value)>& function) {
  int64_t rank = self->shape.size(), result_count = 1;
  Shape result_strides(rank, 0);
  for (int64_t dimension = rank - 1; dimension >= 0; --dimension) {
    auto is_same = [&](int64_t other) { return other == dimension || other == dimension - rank; };
    if (dimensions.empty() || std::any_of(dimensions.begin(), dimensions.end(), is_same)) continue;
    result_strides[dimension] = result_count;
    result_count *= self->shape[dimension];
  }
  Values values = self->read_values(), results(result_count, initial_value);
  size_t index = 0;
  for (int64_t offset : get_offsets(self->shape, result_strides))
    results[offset] = function(results[offset], values[index++]);
  out->write_values([&](size_t index) { return results[index]; });
}

template <typename Distribution>
void fill_random(Tensor* self, Distribution distribution, uint64_t seed, uint64_t offset) {
  std::seed_seq seeds{seed, offset};
  std::mt19937_64 engine(seeds);
  self->write_values([&](size_t) { return distribution(engine); });
}

bool is_nonzero(Value value) { return value != Value(0); }
bool is_finite(Value value) { return std::isfinite(std::abs(value)); }
bool is_nan(Value value) { return value != value; }

// Complex multiplication and division would give a real infinity a NaN imaginary part.
Value multiply_values(Value a, Value b) { return a.imag() || b.imag() ? a * b : Value(a.real() * b.real()); }
Value divide_values(Value a, Value b) { return a.imag() || b.imag() ? a / b : Value(a.real() / b.real()); }

// assertEqual calls max(dim) to describe a mismatch.
void find_maxima(Tensor* self, int64_t dimension, Tensor* out, Tensor* indices) {
  Shape shape = self->shape.empty() ? Shape{1} : self->shape;
  if (dimension < 0) dimension += shape.size();
  size_t length = shape[dimension], stride = 1;
  for (size_t inner = dimension + 1; inner < shape.size(); ++inner) stride *= shape[inner];
  Values values = self->read_values();
  auto get_value = [&](size_t row, size_t index) {
    return values[(row / stride * length + index) * stride + row % stride];
  };
  auto find_index = [&](size_t row) {
    size_t max_index = 0;
    for (size_t index = 1; index < length && !is_nan(get_value(row, max_index)); ++index)
      if (!(get_value(row, index).real() <= get_value(row, max_index).real())) max_index = index;
    return max_index;
  };
  indices->write_values(find_index);
  out->write_values([&](size_t row) { return get_value(row, find_index(row)); });
}

// assertEqual assigns a scalar through a mask to describe a mismatch.
void assign_masked(Tensor* self, const TensorList& indices, Tensor* value, bool accumulate) {
  Tensor* mask = indices[0].get();
  if (indices.size() > 1 || mask->dtype.id != ACL_BOOL || mask->shape != self->shape || value->read_values().size() > 1)
    throw std::runtime_error("The mock of CANN implements aclnnIndexPutImpl only for one full mask and one value.");
  map_elements(self, mask, self, [=](Value a, Value b) {
    return is_nonzero(b) ? value->read_scalar() + (accumulate ? a : 0) : a;
  });
}

// The repr of a tensor calls masked_select. torch_npu reads the size of the result through aclGetViewShape.
void select_masked(Tensor* self, Tensor* mask, Tensor* out) {
  Values values = self->read_values(), flags = mask->read_values(self->shape), selected;
  for (size_t index = 0; index < values.size(); ++index)
    if (is_nonzero(flags[index])) selected.push_back(values[index]);
  out->shape = {int64_t(selected.size())};
  out->write_values([&](size_t index) { return selected[index]; });
}

bool is_close(Value a, Value b, double rtol, double atol, bool equal_nan) {
  if (a == b || (equal_nan && is_nan(a) && is_nan(b))) return true;
  return is_finite(a - b) && std::abs(a - b) <= atol + rtol * std::abs(b);
}

void multiply_matrices(Tensor* self, Tensor* other, Tensor* out) {
  Values a = self->read_values(), b = other->read_values();
  size_t inner_size = self->shape[1], column_count = other->shape[1];
  out->write_values([&](size_t index) {
    Value sum = 0;
    for (size_t inner = 0; inner < inner_size; ++inner)
      sum += multiply_values(
          a[index / column_count * inner_size + inner], b[inner * column_count + index % column_count]);
    return sum;
  });
}

// Multiplies `gradients` by `inverse_scale`, and sets `found_inf` if one of their elements is not finite.
void unscale_gradients(const TensorList& gradients, Tensor* found_inf, Tensor* inverse_scale) {
  for (const auto& gradient : gradients) {
    Values values = gradient->read_values();
    if (!std::all_of(values.begin(), values.end(), is_finite)) found_inf->write_values([](size_t) { return 1; });
    map_elements(gradient.get(), inverse_scale, gradient.get(), multiply_values);
  }
}

// Lowers `scale` after an overflow, and raises it after `interval` steps without one, which `tracker` counts.
void update_scale(Tensor* scale, Tensor* tracker, bool has_overflow, double growth, double backoff, int64_t interval) {
  int64_t step_count = has_overflow ? 0 : int64_t(tracker->read_scalar().real()) + 1;
  Value value = scale->read_scalar() * Value(has_overflow ? backoff : step_count == interval ? growth : 1);
  scale->write_values([=](size_t) { return value; });
  tracker->write_values([=](size_t) { return step_count % interval; });
}

// Deletes `argument`, unless a captured kernel may refer to it.
template <typename Argument>
int destroy_argument(Argument* argument) {
  if (!has_started_capture()) delete argument;
  return ACL_SUCCESS;
}
}  // namespace

extern "C" {
Tensor* aclCreateTensor(
    const int64_t* shape, uint64_t rank, aclDataType dtype_id, const int64_t* strides, int64_t offset, aclFormat,
    const int64_t*, uint64_t, char* storage) {
  const Dtype& dtype = get_dtype(dtype_id);
  return new Tensor{dtype, {shape, shape + rank}, {strides, strides + rank}, storage + offset * dtype.size, {}};
}
Tensor* aclCreateScalar(const void* value, aclDataType dtype_id) {
  auto* scalar = new Tensor{get_dtype(dtype_id), {}, {}, nullptr, {}};
  scalar->data = static_cast<char*>(std::memcpy(scalar->scalar_data, value, scalar->dtype.size));
  return scalar;
}
Shape* aclCreateIntArray(const int64_t* values, uint64_t count) { return new Shape(values, values + count); }
TensorList* aclCreateTensorList(Tensor** tensors, uint64_t count) { return new TensorList(tensors, tensors + count); }
int aclGetViewShape(const Tensor* tensor, int64_t** shape, uint64_t* rank) {
  *rank = tensor->shape.size();
  std::copy_n(tensor->shape.begin(), *rank, *shape = new int64_t[*rank]);
  return ACL_SUCCESS;
}
int aclDestroyTensor(Tensor* tensor) { return destroy_argument(tensor); }
int aclDestroyTensorList(TensorList* list) { return destroy_argument(list); }
int aclDestroyScalar(Tensor* scalar) { return destroy_argument(scalar); }
int aclDestroyIntArray(Shape* array) { return destroy_argument(array); }
}

// Defines both entry points of aclnn<name>. `parameters` must include `self`, whose dtype selects injected errors.
#define EXPAND(...) __VA_ARGS__
#define OPERATOR(name, parameters, ...)                                                              \
  extern "C" int aclnn##name##GetWorkspaceSize(EXPAND parameters, uint64_t*, Executor** executor) { \
    return create_executor("aclnn" #name, self->dtype, [=] { __VA_ARGS__; }, executor);              \
  }                                                                                                  \
  extern "C" int aclnn##name(void*, uint64_t, Executor* executor, aclrtStream stream) {              \
    return launch_kernel(std::unique_ptr<Executor>(executor), stream);                               \
  }

// In `expression`, a and b are corresponding elements of `first` and `second`.
#define ELEMENTWISE(name, parameters, first, second, out, expression) \
  OPERATOR(name, parameters, map_elements(first, second, out, [=](Value a, Value b) { return Value(expression); }))
#define UNARY(name, expression) ELEMENTWISE(name, (Tensor* self, Tensor* out), self, self, out, expression)
#define BINARY(name, expression) \
  ELEMENTWISE(name, (Tensor* self, Tensor* other, Tensor* out), self, other, out, expression)
#define INPLACE(name, expression) \
  ELEMENTWISE(Inplace##name, (Tensor* self, Tensor* other), self, other, self, expression)
#define TENSOR_AND_SCALAR(name, expression) BINARY(name##Tensor, expression) BINARY(name##Scalar, expression)
#define ARITHMETIC(name, expression) \
  BINARY(name, expression) BINARY(name##s, expression) INPLACE(name, expression) INPLACE(name##s, expression)
#define ADDITIVE(name, sign)                                                                      \
  ELEMENTWISE(name, (Tensor* self, Tensor* other, Tensor* alpha, Tensor* out), self, other, out, \
              a sign multiply_values(alpha->read_scalar(), b))                                          \
  ELEMENTWISE(Inplace##name, (Tensor* self, Tensor* other, Tensor* alpha), self, other, self,    \
              a sign multiply_values(alpha->read_scalar(), b))

// In `expression`, a is the accumulator and b an element of `self`.
#define REDUCTION(name, parameters, dimensions, initial_value, expression) \
  OPERATOR(name, parameters,                                               \
           reduce_elements(self, dimensions, out, initial_value, [](Value a, Value b) { return Value(expression); }))

INPLACE(Copy, b)
INPLACE(FillScalar, b)
INPLACE(FillTensor, b)
ELEMENTWISE(InplaceZero, (Tensor* self), self, self, self, 0)
ELEMENTWISE(InplaceOne, (Tensor* self), self, self, self, 1)
ELEMENTWISE(Cast, (Tensor* self, aclDataType, Tensor* out), self, self, out, a)
ELEMENTWISE(InplaceMaskedFillScalar, (Tensor* self, Tensor* mask, Tensor* value), self, mask, self,
            is_nonzero(b) ? value->read_scalar() : a)
ELEMENTWISE(InplaceMaskedFillTensor, (Tensor* self, Tensor* mask, Tensor* value), self, mask, self,
            is_nonzero(b) ? value->read_scalar() : a)
OPERATOR(IndexPutImpl, (Tensor* self, TensorList* indices, Tensor* value, bool accumulate, bool),
         assign_masked(self, *indices, value, accumulate))
OPERATOR(MaskedSelect, (Tensor* self, Tensor* mask, Tensor* out), select_masked(self, mask, out))
OPERATOR(Arange, (Tensor* start, Tensor*, Tensor* step, Tensor* self),
         self->write_values([=](size_t index) { return start->read_scalar() + Value(index) * step->read_scalar(); }))
OPERATOR(InplaceUniform, (Tensor* self, double low, double high, uint64_t seed, uint64_t offset),
         fill_random(self, std::uniform_real_distribution(low, high), seed, offset))
OPERATOR(InplaceNormal, (Tensor* self, float mean, float deviation, uint64_t seed, uint64_t offset),
         fill_random(self, std::normal_distribution(mean, deviation), seed, offset))

OPERATOR(Mm, (Tensor* self, Tensor* other, Tensor* out, int8_t), multiply_matrices(self, other, out))
OPERATOR(ForeachNonFiniteCheckAndUnscale, (TensorList* gradients, Tensor* self, Tensor* inverse_scale),
         unscale_gradients(*gradients, self, inverse_scale))
OPERATOR(AmpUpdateScale,
         (Tensor* self, Tensor* tracker, Tensor* found_inf, double growth, double backoff, int64_t interval, Tensor*,
          Tensor*),
         update_scale(self, tracker, is_nonzero(found_inf->read_scalar()), growth, backoff, interval))

UNARY(Reciprocal, divide_values(1, a))
UNARY(Abs, std::abs(a))
UNARY(Neg, -a)
UNARY(Ceil, std::ceil(a.real()))
UNARY(Sign, (a.real() > 0) - (a.real() < 0))
UNARY(IsFinite, is_finite(a))
UNARY(LogicalNot, !is_nonzero(a))
UNARY(BitwiseNot, self->dtype.id == ACL_BOOL ? !is_nonzero(a) : ~int64_t(a.real()))
TENSOR_AND_SCALAR(BitwiseAnd, int64_t(a.real()) & int64_t(b.real()))
TENSOR_AND_SCALAR(BitwiseOr, int64_t(a.real()) | int64_t(b.real()))
ADDITIVE(Add, +)
ADDITIVE(Adds, +)
ADDITIVE(Sub, -)
ADDITIVE(Subs, -)
ARITHMETIC(Mul, multiply_values(a, b))
ARITHMETIC(Div, divide_values(a, b))

TENSOR_AND_SCALAR(Eq, a == b)
TENSOR_AND_SCALAR(Ne, a != b)
TENSOR_AND_SCALAR(Lt, a.real() < b.real())
TENSOR_AND_SCALAR(Le, a.real() <= b.real())
TENSOR_AND_SCALAR(Gt, a.real() > b.real())
TENSOR_AND_SCALAR(Ge, a.real() >= b.real())
ELEMENTWISE(IsClose, (Tensor* self, Tensor* other, double rtol, double atol, bool equal_nan, Tensor* out), self, other,
            out, is_close(a, b, rtol, atol, equal_nan))
OPERATOR(Equal, (Tensor* self, Tensor* other, Tensor* out),
         out->write_values([=](size_t) {
           return self->shape == other->shape && self->read_values() == other->read_values();
         }))

REDUCTION(ReduceSum, (Tensor* self, Shape* dimensions, bool, aclDataType, Tensor* out), *dimensions, 0, a + b)
REDUCTION(All, (Tensor* self, Shape* dimensions, bool, Tensor* out), *dimensions, 1, is_nonzero(a) && is_nonzero(b))
REDUCTION(Any, (Tensor* self, Shape* dimensions, bool, Tensor* out), *dimensions, 0, is_nonzero(a) || is_nonzero(b))
REDUCTION(Max, (Tensor* self, Tensor* out), {}, -INFINITY, is_nan(b) || b.real() > a.real() ? b : a)
REDUCTION(Min, (Tensor* self, Tensor* out), {}, INFINITY, is_nan(b) || b.real() < a.real() ? b : a)
OPERATOR(MaxDim, (Tensor* self, int64_t dimension, bool, Tensor* out, Tensor* indices),
         find_maxima(self, dimension, out, indices))
