// The rehearsal device: a PrivateUse1 backend whose memory is host memory.
//
// An operator runs its CPU kernel on CPU tensors that alias the memory of the device tensors. So views, aliasing and
// in-place updates behave as on a real device, and the caller sees only device tensors.
#include <ATen/EmptyTensor.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/GeneratorForPrivateuseone.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <set>

#include "emulation.cpp"
#include "runtime.cpp"

namespace {
// CPU aliases of device tensors.

bool is_compressed(const Tensor& tensor) { return tensor.key_set().has(DispatchKey::SparseCsr); }
auto* get_coo_impl(const Tensor& tensor) { return static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl()); }
auto* get_csr_impl(const Tensor& tensor) { return static_cast<at::SparseCsrTensorImpl*>(tensor.unsafeGetTensorImpl()); }

// Pairs each tensor and storage of one operator call with its counterpart on the other device (CPU or rehearsal).
class AliasMap {
  std::vector<std::pair<c10::Storage, c10::Storage>> storages;  // device, CPU
  std::vector<std::pair<Tensor, Tensor>> tensors;

  // Returns the counterpart of `storage`, creating it on first use.
  c10::Storage get_alias(const c10::Storage& storage) {
    for (auto& [device, cpu] : storages) {
      if (device.is_alias_of(storage)) return cpu;
      if (cpu.is_alias_of(storage)) return sync_storage(device, cpu), device;
    }
    c10::Storage::use_byte_size_t bytes;
    if (storage.device_type() == NPU) {
      c10::DataPtr shared_data(const_cast<void*>(storage.data()), Device(c10::kCPU));
      c10::Storage cpu(bytes, storage.nbytes(), std::move(shared_data), c10::GetCPUAllocator(), storage.resizable());
      return storages.emplace_back(storage, cpu).second;
    }
    c10::Storage device(bytes, 0, &allocator, true);
    sync_storage(device, storage);
    return storages.emplace_back(device, storage).first;
  }

  // Copies `cpu` to `device` unless they alias: a kernel that allocates or resizes writes to new CPU memory.
  static void sync_storage(const c10::Storage& device, const c10::Storage& cpu) {
    if (device.data() == cpu.data()) return;
    if (device.nbytes() != cpu.nbytes()) resize_storage(device, cpu.nbytes());
    if (cpu.nbytes()) std::memcpy(device.mutable_data(), cpu.data(), cpu.nbytes());
  }

  // Gives `copy` the metadata of `source`, and the counterparts of its storage or sparse components.
  void copy_metadata(const Tensor& copy, const Tensor& source) {
    if (source.is_sparse()) {
      get_coo_impl(copy)->raw_resize_(source.sparse_dim(), source.dense_dim(), source.sizes());
      get_coo_impl(copy)->set_indices_and_values_unsafe(
          get_alias(get_coo_impl(source)->indices()), get_alias(get_coo_impl(source)->values()));
      get_coo_impl(copy)->set_coalesced(get_coo_impl(source)->coalesced());
    } else if (is_compressed(source)) {
      auto* from = get_csr_impl(source);
      get_csr_impl(copy)->set_member_tensors(
          get_alias(from->compressed_indices()), get_alias(from->plain_indices()), get_alias(from->values()),
          source.sizes());
    } else {
      auto* impl = copy.unsafeGetTensorImpl();
      bool was_allowed = impl->allow_tensor_metadata_change();
      impl->set_allow_tensor_metadata_change(true);
      impl->set_storage_keep_dtype(get_alias(source.storage()));
      impl->set_sizes_and_strides(source.sizes(), source.strides(), source.storage_offset());
      impl->set_allow_tensor_metadata_change(was_allowed);
    }
  }

 public:
  // Returns the counterpart of `tensor`, creating it on first use.
  Tensor get_alias(const Tensor& tensor) {
    for (auto& [device, cpu] : tensors) {
      if (device.is_same(tensor)) return cpu;
      if (cpu.is_same(tensor)) return device;
    }
    TORCH_CHECK_NOT_IMPLEMENTED(
        !(tensor.is_quantized() || tensor.is_nested() || tensor.is_mkldnn()),
        "the rehearsal device does not implement quantized, nested or MKL-DNN tensors");
    Device target = tensor.is_cpu() ? Device(NPU, current_device) : Device(c10::kCPU);
    c10::DispatchKeySet keys(c10::computeDispatchKey(tensor.scalar_type(), tensor.layout(), target));
    Tensor alias;
    if (tensor.is_sparse()) {
      alias = at::detail::make_tensor<at::SparseTensorImpl>(keys, tensor.dtype());
    } else if (is_compressed(tensor)) {
      alias = at::detail::make_tensor<at::SparseCsrTensorImpl>(keys, target, tensor.layout(), tensor.dtype());
    } else {
      alias = at::detail::make_tensor<c10::TensorImpl>(get_alias(tensor.storage()), keys, tensor.dtype());
      alias._set_conj(tensor.is_conj());
      alias._set_neg(tensor.is_neg());
    }
    copy_metadata(alias, tensor);
    tensor.is_cpu() ? tensors.emplace_back(alias, tensor) : tensors.emplace_back(tensor, alias);
    return alias;
  }

  // Updates `device` after a kernel has modified its CPU counterpart.
  void write_back(const Tensor& device) { copy_metadata(device, get_alias(device)); }
};

// Returns the argument or result `value` with `transform` applied to each defined tensor in it.
IValue map_tensors(const IValue& value, const std::function<Tensor(const Tensor&)>& transform) {
  if (value.isTensor()) return value.toTensor().defined() ? transform(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (size_t index = 0; index < list.size(); ++index) list.set(index, map_tensors(list.get(index), transform));
  return list;
}

// Operators.

const std::set<std::string> OPS_ACCEPTING_CPU_TENSORS = {
    "aten::_copy_from", "aten::_ctc_loss", "aten::_ctc_loss_backward"};

// The CPU kernels of these operators only handle metadata and allocation, so they accept device tensors.
const std::set<std::string> METADATA_OPS = {
    "aten::as_strided", "aten::view", "aten::_reshape_alias", "aten::resize_", "aten::set_", "aten::is_set_to",
    "aten::_indices", "aten::_values", "aten::indices", "aten::values", "aten::_nnz", "aten::sparse_dim",
    "aten::dense_dim", "aten::_dimI", "aten::_dimV", "aten::is_coalesced", "aten::_coalesced_", "aten::crow_indices",
    "aten::col_indices", "aten::ccol_indices", "aten::row_indices", "aten::_sparse_coo_tensor_with_dims",
    "aten::_sparse_coo_tensor_with_dims_and_tensors", "aten::copy_", "aten::copy_sparse_to_sparse_",
    "aten::sparse_resize_", "aten::sparse_resize_and_clear_", "aten::resize_as_sparse_", "aten::empty_like"};

// Throws if `tensor` is on another device where that is not allowed.
void check_argument(
    const c10::FunctionSchema& schema, const c10::Argument& argument, const Tensor& tensor, bool is_index) {
  if (tensor.is_privateuseone() && tensor.get_device() == current_device) return;
  bool is_scalar = tensor.dim() == 0 && !(argument.alias_info() && argument.alias_info()->isWrite());
  TORCH_CHECK(
      tensor.is_cpu() && (is_scalar || is_index || OPS_ACCEPTING_CPU_TENSORS.count(schema.name())),
      "Expected all tensors to be on the same device, but found at least two devices, npu:", int(current_device),
      " and ", tensor.device(), "! (when checking argument ", argument.name(), " of ", schema.name(), ")");
}

// Returns the CPU generator inside the device generator `argument`, or inside the default one for None.
IValue get_cpu_generator(const IValue& argument) {
  at::Generator generator = argument.isNone() ? get_default_generator(current_device) : argument.toGenerator();
  TORCH_CHECK(
      generator.device().type() == NPU, "Expected a 'npu' device type for generator but found '", generator.device(),
      "'");
  return generator.get<Generator>()->inner;
}

// Returns the rehearsal device that `arguments` name, or else that of their first tensor, or else the current device.
Device find_device(c10::ArrayRef<IValue> arguments) {
  std::optional<Device> device;
  for (const IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().type() == NPU) return value.toDevice();
    map_tensors(value, [&](const Tensor& tensor) {
      if (!device && tensor.is_privateuseone()) device = tensor.device();
      return tensor;
    });
  }
  return device.value_or(Device(NPU, current_device));
}

// Runs `kernel` with the device arguments on `stack` replaced by CPU aliases, and converts the results back.
void run_on_cpu_aliases(const c10::OperatorHandle& op, Stack* stack, const std::function<void()>& kernel) {
  const auto& schema = op.schema();
  Stream stream = get_current_stream(Device(NPU, current_device));
  streams.submit_task(stream);
  if (schema.name() == "aten::_local_scalar_dense") Guard().synchronizeStream(stream);
  AliasMap aliases;
  std::vector<Tensor> written;
  IValue* values = &*(stack->end() - schema.arguments().size());
  for (const auto& argument : schema.arguments()) {
    IValue& value = *values++;
    if (value.isDevice() && value.toDevice().type() == NPU) value = Device(c10::kCPU);
    if (argument.name() == "generator") value = get_cpu_generator(value);
    bool is_index = value.isOptionalTensorList();
    value = map_tensors(value, [&](const Tensor& tensor) {
      check_argument(schema, argument, tensor, is_index);
      if (tensor.is_cpu()) return tensor;
      if (argument.alias_info() && argument.alias_info()->isWrite()) written.push_back(tensor);
      return aliases.get_alias(tensor);
    });
  }
  kernel();
  for (const Tensor& tensor : written) aliases.write_back(tensor);
  for (auto result = stack->end() - schema.returns().size(); result != stack->end(); ++result)
    *result = map_tensors(*result, [&](const Tensor& tensor) { return aliases.get_alias(tensor); });
}

// Runs the kernel of `op` for `cpu_key` on the device arguments on `stack`. A kernel that `is_shared` by all devices
// gets them unchanged.
template <DispatchKey cpu_key>
void run_cpu_kernel(const c10::OperatorHandle& op, Stack* stack, bool is_shared = false) {
  // Profilers and the detector in fallbacks.py must see one device kernel, and not a CPU fallback.
  at::DisableRecordFunctionGuard no_nested_events;
  c10::impl::ExcludeDispatchKeyGuard no_fallback_detection(DispatchKey::TESTING_ONLY_GenericMode);
  c10::DeviceGuard guard(find_device(torch::jit::last(*stack, op.schema().arguments().size())));
  const auto& name = op.schema().name();
  auto kernel = [&] { op.redispatchBoxed(c10::DispatchKeySet(cpu_key), stack); };
  bool is_sparse_empty = cpu_key != DispatchKey::CPU && name == "aten::empty";
  if (is_shared || METADATA_OPS.count(name) || is_sparse_empty) return kernel();
  // Dispatch modes and autograd have seen this call already, and must not see the kernel's nested calls.
  c10::impl::ExcludeDispatchKeyGuard no_nested_dispatch(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::python_ks | c10::autocast_dispatch_keyset);
  run_on_cpu_aliases(op, stack, kernel);
}

// The boxed device kernel of an operator that has a kernel for `cpu_key`.
template <DispatchKey cpu_key, Scope scope>
void run_device_kernel(const c10::OperatorHandle& op, Stack* stack) {
  int actions = apply_rules(op, scope, stack);
  DispatchKey composite_key = actions & DECOMPOSE ? find_composite_key(op, scope) : DispatchKey::Undefined;
  if (composite_key != DispatchKey::Undefined) return op.callBoxedForDispatchKey(composite_key, *stack);
  run_cpu_kernel<cpu_key>(op, stack, actions & RUN_SHARED_KERNEL);
}

// Implements `convolution_overrideable` and its backward with the CPU's `convolution` and `convolution_backward`.
void convolution(const c10::OperatorHandle& op, Stack* stack) {
  apply_rules(op, DENSE, stack);
  bool backward = op.schema().name() == "aten::convolution_backward_overrideable";
  auto cpu_operator = c10::Dispatcher::singleton().findSchemaOrThrow(
      backward ? "aten::convolution_backward" : "aten::convolution", "");
  if (backward) {
    const Tensor gradient = (stack->end() - 10)->toTensor();
    stack->insert(stack->end() - 7, std::vector<int64_t>{gradient.size(1)});  // the bias's sizes
  }
  run_cpu_kernel<DispatchKey::CPU>(cpu_operator, stack);
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool non_blocking) {
  Stream stream = get_current_stream(source.is_cpu() ? target.device() : source.device());
  streams.submit_task(stream);
  if (!non_blocking && (source.is_cpu() || target.is_cpu())) Guard().synchronizeStream(stream);
  at::DisableRecordFunctionGuard no_nested_events;
  AliasMap aliases;
  c10::impl::ExcludeDispatchKeyGuard no_nested_dispatch(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::python_ks);
  (target.is_cpu() ? target : aliases.get_alias(target)).copy_(source.is_cpu() ? source : aliases.get_alias(source));
  return target;
}

template <typename T>
using Optional = std::optional<T>;

Tensor empty(
    c10::IntArrayRef size, Optional<c10::ScalarType> dtype, Optional<c10::Layout>, Optional<Device> device,
    Optional<bool>, Optional<c10::MemoryFormat> format) {
  if (format && *format != c10::MemoryFormat::Contiguous) {  // its only rule is on the format
    Stack stack{size, dtype, IValue(), device, IValue(), format};
    apply_rules(c10::Dispatcher::singleton().findSchemaOrThrow("aten::empty", "memory_format"), DENSE, &stack);
  }
  c10::DeviceGuard guard(device.value_or(Device(NPU)));
  c10::DispatchKeySet keys(DispatchKey::PrivateUse1);
  return at::detail::empty_generic(size, &allocator, keys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(
    c10::IntArrayRef size, c10::IntArrayRef stride, Optional<c10::ScalarType> dtype, Optional<c10::Layout>,
    Optional<Device> device, Optional<bool>) {
  c10::DeviceGuard guard(device.value_or(Device(NPU)));
  c10::DispatchKeySet keys(DispatchKey::PrivateUse1);
  return at::detail::empty_strided_generic(size, stride, &allocator, keys, c10::dtype_or_default(dtype));
}

// The CPU kernel returns a tensor without memory, which has no alias. Some derivatives, such as that of `sgn`, use it.
Tensor create_zero_tensor(
    c10::IntArrayRef size, Optional<c10::ScalarType> dtype, Optional<c10::Layout> layout, Optional<Device> device,
    Optional<bool> is_pinned) {
  return empty(size, dtype, layout, device, is_pinned, std::nullopt).zero_();
}

Tensor& set_empty(Tensor& tensor) {
  c10::DeviceGuard guard(tensor.device());
  return tensor.set_(c10::Storage(c10::Storage::use_byte_size_t(), 0, &allocator, true));
}

void record_stream(Tensor&, Stream) {}

// As in torch_npu, `tensor.data = source` may change the device, so that `Module.to` keeps its parameter objects.
bool has_compatible_shallow_copy_type(const Tensor& tensor, const Tensor& source) {
  auto is_dense = [](c10::DispatchKeySet keys) {
    return keys.has(DispatchKey::CPU) || keys.has(DispatchKey::PrivateUse1);
  };
  return tensor.key_set() == source.key_set() || (is_dense(tensor.key_set()) && is_dense(source.key_set()));
}

// Registers for `key` each non-composite aten operator that has a kernel for `cpu_key` and none for `key`.
// An operator that torch_npu leaves to a composite kernel, such as one that calls its `out` overload, keeps that kernel.
template <DispatchKey cpu_key, Scope scope>
void register_cpu_kernels(DispatchKey key) {
  auto* library = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getRegistrationsForDispatchKey(cpu_key)) {
    auto op = dispatcher.findOp(name);
    bool is_composite = op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
    if (name.getNamespace() != "aten" || op->hasKernelForDispatchKey(key) || is_composite) continue;
    std::string overload = c10::toString(name);
    bool has_composite_kernel = callbacks.is_unregistered && find_composite_key(*op, scope) != DispatchKey::Undefined;
    if (has_composite_kernel && callbacks.is_unregistered(overload.c_str(), scope)) continue;
    library->impl(overload.c_str(), torch::CppFunction::makeFromBoxedFunction<&run_device_kernel<cpu_key, scope>>());
  }
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", &empty);
  library.impl("empty_strided", &empty_strided);
  library.impl("_efficientzerotensor", &create_zero_tensor);
  library.impl("_copy_from", &copy_from);
  library.impl("set_", &set_empty);
  library.impl("record_stream", &record_stream);
  library.impl("_has_compatible_shallow_copy_type", &has_compatible_shallow_copy_type);
  library.impl("convolution_overrideable", torch::CppFunction::makeFromBoxedFunction<&convolution>());
  library.impl("convolution_backward_overrideable", torch::CppFunction::makeFromBoxedFunction<&convolution>());
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", &has_compatible_shallow_copy_type);
}
}  // namespace

extern "C" {
void rehearsal_start() {
  c10::SetAllocator(NPU, &allocator);
  c10::impl::DeviceGuardImplRegistrar guard(NPU, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
#if TORCH_MINOR < 7
  at::_GeneratorRegister generators(new_generator);
#endif
  register_cpu_kernels<DispatchKey::CPU, DENSE>(DispatchKey::PrivateUse1);
  register_cpu_kernels<DispatchKey::SparseCPU, SPARSE>(DispatchKey::SparsePrivateUse1);
  register_cpu_kernels<DispatchKey::SparseCsrCPU, COMPRESSED>(DispatchKey::SparseCsrPrivateUse1);
}
// A negative `index` selects the pinned memory.
Counter* rehearsal_get_counters(int index) { return (index < 0 ? pinned : memory[index]).counters.data(); }
void rehearsal_empty_cache(int index) { (index < 0 ? pinned : memory[index]).empty_cache(); }
int rehearsal_get_device_count() { return get_device_count(); }
int rehearsal_get_device() { return current_device; }
}

TORCH_LIBRARY(rehearsal, library) {
  library.def("get_default_generator", [](int64_t index) { return get_default_generator(index); });
  library.def("set_device", [](int64_t index) { current_device = resolve_index(index); });
  library.def("synchronize", [](int64_t index) { Guard().synchronizeDevice(index); });
}
