// Applies the verdicts of the Python package `emulation` to operator calls.
// A verdict depends only on the description of a call's arguments, so Python is called once per description.
// device.cpp includes this file.
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <cstdio>
#include <unordered_map>

namespace {
using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using torch::jit::Stack;

// The values of `Scope` and `Action` in emulation/verdicts.py.
enum Scope { DENSE, SPARSE, COMPRESSED, NESTED, SCOPE_COUNT };
enum Action {
  DECOMPOSE = 1,
  RUN_SHARED_KERNEL = 2,
  DOWNCAST_FLOAT64 = 4,
  IGNORE_MEMORY_FORMAT = 8,
  NEEDS_EXACT_ARGUMENTS = 16,
};

// Functions of emulation/__init__.py, or null if no rule applies.
struct {
  bool (*is_unregistered)(const char* overload, int scope);
  bool (*uses_parameter)(const char* overload, int scope, const char* parameter);
  int (*evaluate_call)(const char* overload, int scope, const char* summary, const char* exact_arguments);
} callbacks;

constexpr size_t MAX_VERDICT_COUNT = 4096;  // per operator
thread_local std::string reported_error;    // set by `evaluate_call`
thread_local bool is_nested = false;        // inside the decomposition of an operator that torch_npu implements itself

std::string get_overload(const c10::OperatorHandle& op) { return c10::toString(op.operator_name()); }

// Writes arguments as JSON, which `decode_arguments` in emulation/arguments.py reads. `{}` is an unknown value.
// Every operator call is described and the device is compiled without optimization, so this avoids std::to_string.
class Description {
  void append_integer(int64_t value) {
    char digits[24];
    char* start = digits + sizeof(digits);
    uint64_t magnitude = value < 0 ? -uint64_t(value) : value;
    do *--start = '0' + magnitude % 10; while (magnitude /= 10);
    if (value < 0) *--start = '-';
    text.append(start, digits + sizeof(digits) - start);
  }

  void append_dtype(c10::ScalarType dtype) {
    thread_local std::string names[int(c10::ScalarType::NumOptions)];
    std::string& name = names[int(dtype)];
    text += name.empty() ? name.append("\"").append(c10::getDtypeNames(dtype).first).append("\"") : name;
  }

  void append_tensor(const c10::TensorImpl* impl) {
    if (impl->is_python_dispatch() || impl->is_nested() || impl->has_symbolic_sizes_strides()) {
      text += "{}";
      return;
    }
    text += "{\"tensor\":[";
    append_dtype(c10::typeMetaToScalarType(impl->dtype()));
    text += ",[";
    for (int64_t index = 0, rank = impl->dim(); index < rank; ++index) {
      if (index) text += ',';
      int64_t size = impl->size(index);
      is_exact || size == 0 ? append_integer(size) : void(text += "{}");
    }
    text += impl->is_privateuseone() ? "],\"npu\"" : impl->is_cpu() ? "],\"cpu\"" : "],\"meta\"";
    text += impl->is_wrapped_number() ? ",true" : ",false";
    if (c10::Layout layout = impl->layout(); layout == c10::kStrided) {
      text += impl->is_contiguous() ? ",true" : ",false";
    } else {
      text += ",{},{\"layout\":", append_integer(int(layout)), text += '}';
      if (is_exact && impl->is_sparse())
        text += ',', append_integer(static_cast<const at::SparseTensorImpl*>(impl)->nnz());
    }
    text += "]}";
  }

  void append_number(const IValue& value, c10::TypeKind kind) {
    char buffer[96];
    if (!is_exact && (!value.isInt() || kind == c10::TypeKind::NumberType)) {
      text += "{\"number\":";
      append_dtype(value.isInt() ? c10::kLong : value.isDouble() ? c10::kDouble : c10::kComplexDouble), text += '}';
    } else if (value.isDouble()) {
      text.append(buffer, std::snprintf(buffer, sizeof(buffer), "{\"float\":\"%a\"}", value.toDouble()));
    } else if (value.isComplexDouble()) {
      auto number = value.toComplexDouble();
      const char* format = "{\"complex\":[\"%a\",\"%a\"]}";
      text.append(buffer, std::snprintf(buffer, sizeof(buffer), format, number.real(), number.imag()));
    } else if (kind == c10::TypeKind::ScalarTypeType) {
      append_dtype(value.toScalarType());
    } else if (kind == c10::TypeKind::LayoutType || kind == c10::TypeKind::MemoryFormatType) {
      text += kind == c10::TypeKind::LayoutType ? "{\"layout\":" : "{\"memory_format\":";
      append_integer(value.toInt()), text += '}';
    } else {
      append_integer(value.toInt());
    }
  }

 public:
  // A summary, which is not exact, omits nonzero sizes and the values of floats, Scalars and numbers in lists.
  bool is_exact;
  std::string& text;

  // Appends `value`, whose parameter has a type of `kind`.
  void append_value(const IValue& value, c10::TypeKind kind) {
    if (value.isTensor()) {
      const Tensor& tensor = value.toTensor();
      tensor.defined() ? append_tensor(tensor.unsafeGetTensorImpl()) : void(text += "null");
    } else if (value.isNone()) {
      text += "null";
    } else if (value.isInt() || value.isDouble() || value.isComplexDouble()) {
      append_number(value, kind);
    } else if (value.isBool()) {
      text += value.toBool() ? "true" : "false";
    } else if (value.isList()) {
      text += '[';
      for (const IValue& element : value.toListRef()) append_value(element, c10::TypeKind::NumberType), text += ',';
      if (text.back() == ',') text.pop_back();
      text += ']';
    } else if (value.isDevice()) {
      text += "\"" + c10::DeviceTypeName(value.toDevice().type(), true) + "\"";
    } else if (value.isString() && value.toStringRef().find_first_of("\"\\") == std::string::npos) {
      text += "\"" + value.toStringRef() + "\"";
    } else {
      text += "{}";
    }
  }
};

// The verdicts on the calls of one operator in one scope.
class VerdictCache {
  struct Parameter {
    size_t index;
    c10::TypeKind kind;
    std::string prefix;  // precedes the argument in a description
  };
  struct Verdict {
    int actions;
    std::string error;
  };
  std::string overload;
  Scope scope;
  std::vector<Parameter> parameters;  // those that the rules read
  std::unordered_map<std::string, Verdict> verdicts;  // by summary, or by summary and exact description
  std::string key, previous_summary;
  int previous_actions = NEEDS_EXACT_ARGUMENTS;

  // Appends a description of `arguments` to `key`, and returns the actions for it. Throws if the call is refused.
  int find_actions(const IValue* arguments, bool is_exact) {
    size_t exact_offset = key.size();
    Description description{is_exact, key};
    const Parameter* parameter = parameters.data();
    for (size_t count = parameters.size(); count--; ++parameter)
      key += parameter->prefix, description.append_value(arguments[parameter->index], parameter->kind);
    if (!is_exact && previous_actions != NEEDS_EXACT_ARGUMENTS && key == previous_summary) return previous_actions;
    auto entry = verdicts.find(key);
    if (entry == verdicts.end()) {
      std::string text = key;  // Python may call this operator again, from a signal handler or a finalizer
      reported_error.clear();
      const char* exact_arguments = is_exact ? &text[exact_offset] : nullptr;
      int actions = callbacks.evaluate_call(overload.c_str(), scope, text.c_str(), exact_arguments);
      if (verdicts.size() >= MAX_VERDICT_COUNT) verdicts.clear();
      entry = verdicts.emplace(key = text, Verdict{actions, reported_error}).first;
    }
    const Verdict& verdict = entry->second;
    TORCH_CHECK(verdict.error.empty(), verdict.error);
    if (!is_exact) previous_summary = key, previous_actions = verdict.actions;
    return verdict.actions;
  }

 public:
  size_t argument_count;

  VerdictCache(const c10::OperatorHandle& op, Scope scope) : overload(get_overload(op)), scope(scope) {
    const auto& arguments = op.schema().arguments();
    argument_count = arguments.size();
    for (size_t index = 0; index < argument_count; ++index) {
      if (!callbacks.uses_parameter(overload.c_str(), scope, arguments[index].name().c_str())) continue;
      auto type = arguments[index].real_type();
      if (auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
      std::string prefix = (parameters.empty() ? "\"" : ",\"") + arguments[index].name() + "\",";
      parameters.push_back({index, type->kind(), prefix});
    }
  }

  // Returns the actions for a call with `arguments`. Throws if it is refused.
  int get_actions(const IValue* arguments) {
    key.clear();
    int actions = find_actions(arguments, false);
    if (actions != NEEDS_EXACT_ARGUMENTS) return actions;
    key += '\0';  // ends the summary for `evaluate_call`
    return find_actions(arguments, true);
  }
};

// Throws if the call on `stack` is refused. Otherwise changes its arguments as torch_npu would, and returns its actions.
int apply_rules(const c10::OperatorHandle& op, Scope scope, Stack* stack) {
  if (!callbacks.evaluate_call) return 0;
  thread_local std::unordered_map<const void*, VerdictCache> caches[SCOPE_COUNT];
  if (is_nested) scope = NESTED;
  const auto& schema = op.schema();
  VerdictCache& cache = caches[scope].try_emplace(&schema, op, scope).first->second;
  IValue* arguments = stack->data() + stack->size() - cache.argument_count;
  int actions = cache.get_actions(arguments);
  if (actions & DOWNCAST_FLOAT64) arguments[*schema.argumentIndexWithName("dtype")] = c10::kFloat;
  if (actions & IGNORE_MEMORY_FORMAT)
    arguments[*schema.argumentIndexWithName("memory_format")] = c10::MemoryFormat::Contiguous;
  return actions;
}

// Returns the key of the composite kernel that `op` uses on a backend without a kernel, or `Undefined`.
DispatchKey find_composite_key(const c10::OperatorHandle& op, Scope scope) {
  if (scope == DENSE && op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional))
    return DispatchKey::CompositeExplicitAutogradNonFunctional;
  for (auto key : {DispatchKey::CompositeExplicitAutograd, DispatchKey::CompositeImplicitAutograd})
    if (op.hasKernelForDispatchKey(key)) return key;
  return DispatchKey::Undefined;
}

// The device kernel of a composite operator that torch_npu registers. Its rules replace those of its decomposition.
template <DispatchKey composite_key>
void run_composite_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  // Sparse tensors share the autograd key, but torch_npu's dense kernel does not get them.
  bool is_sparse = keys.has(DispatchKey::Sparse) || keys.has(DispatchKey::SparseCsr);
  bool is_decomposed = is_sparse || apply_rules(op, DENSE, stack) & DECOMPOSE;
  struct NestingGuard {
    bool was_nested = is_nested;
    ~NestingGuard() { is_nested = was_nested; }
  } guard;
  is_nested = is_nested || !is_decomposed;
  op.callBoxedForDispatchKey(composite_key, *stack);
}

template <DispatchKey composite_key>
void register_composite_kernel(const char* overload, DispatchKey key) {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  auto kernel = torch::CppFunction::makeFromBoxedFunction<&run_composite_kernel<composite_key>>();
  library->impl(overload, torch::dispatch(key, std::move(kernel)));
}

// The fallback for sparse operators without a CPU kernel, which throws torch_npu's error if that has none either.
void reject_sparse_operator(const c10::OperatorHandle& op, Stack* stack) {
  apply_rules(op, SPARSE, stack);
  TORCH_CHECK_NOT_IMPLEMENTED(false, "the rehearsal device does not implement sparse ", get_overload(op));
}
}  // namespace

extern "C" {
void rehearsal_set_callbacks(
    decltype(callbacks.is_unregistered) is_unregistered, decltype(callbacks.uses_parameter) uses_parameter,
    decltype(callbacks.evaluate_call) evaluate_call) {
  callbacks = {is_unregistered, uses_parameter, evaluate_call};
}

void rehearsal_report_error(const char* error) { reported_error = error; }

// Makes the rules apply to `aten::name.overload_name` if it exists, is composite and has no device kernel yet.
void rehearsal_intercept_composite(const char* name, const char* overload_name) {
  auto op = c10::Dispatcher::singleton().findSchema({name, overload_name});
  if (!op || op->hasKernelForDispatchKey(DispatchKey::PrivateUse1)) return;
  std::string overload = get_overload(*op);
  switch (find_composite_key(*op, DENSE)) {
    case DispatchKey::CompositeExplicitAutogradNonFunctional:
      return register_composite_kernel<DispatchKey::CompositeExplicitAutogradNonFunctional>(
          overload.c_str(), DispatchKey::PrivateUse1);
    case DispatchKey::CompositeExplicitAutograd:
      return register_composite_kernel<DispatchKey::CompositeExplicitAutograd>(
          overload.c_str(), DispatchKey::PrivateUse1);
    case DispatchKey::CompositeImplicitAutograd:  // autograd must see the decomposition, which has the derivatives
      for (auto key : {DispatchKey::AutogradPrivateUse1, DispatchKey::PrivateUse1})
        register_composite_kernel<DispatchKey::CompositeImplicitAutograd>(overload.c_str(), key);
    default:
      return;
  }
}

void rehearsal_register_sparse_fallback() {
  auto* library = new torch::Library(torch::Library::IMPL, "_", DispatchKey::SparsePrivateUse1, __FILE__, __LINE__);
  library->fallback(torch::CppFunction::makeFromBoxedFunction<&reject_sparse_operator>());
}
}
