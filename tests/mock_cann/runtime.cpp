// The ACL runtime over host memory. Streams and events complete immediately, so the only asynchrony is torch_npu's
// own task queue.
#include <acl/acl_op_compiler.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <sstream>
#include <utility>

#include "common.h"

namespace {
constexpr size_t DEVICE_MEMORY_BYTES = size_t{64} << 30;

thread_local std::string error_message;
thread_local int current_device = -1;
std::atomic<int> default_device{-1};
std::atomic<uint64_t> started_device_mask{0};

int get_physical_device_count() { return std::stoi(get_setting("MOCK_CANN_CARD_COUNT", "2")); }

// Maps device indices to physical IDs. The list ends before the first invalid entry, and is empty unless ascending.
std::vector<int> get_visible_device_ids() {
  std::vector<int> device_ids;
  const char* visible_devices = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (!visible_devices) {
    for (int device_id = 0; device_id < get_physical_device_count(); ++device_id) device_ids.push_back(device_id);
    return device_ids;
  }
  for (const auto& entry : split_string(visible_devices, ',')) {
    if (entry.empty() || !std::isdigit(entry[0])) break;
    size_t digit_count;
    int device_id = std::stoi(entry, &digit_count);
    if (!device_ids.empty() && device_id <= device_ids.back()) return {};
    if (device_id >= get_physical_device_count()) break;
    device_ids.push_back(device_id);
    if (digit_count < entry.size()) break;
  }
  return device_ids;
}

template <typename Output, typename Value>
aclError set_output(Output* output, Value value) {
  *output = value;
  return ACL_SUCCESS;
}

// Streams, events and descriptors have no state; their handles only have to be distinct.
void* create_handle() {
  static std::atomic<uintptr_t> handle_count{0};
  return reinterpret_cast<void*>(++handle_count * 16);
}

aclError allocate_memory(void** pointer, size_t size) {
  return posix_memalign(pointer, 512, size) == 0 ? ACL_SUCCESS : ACL_ERROR_RT_MEMORY_ALLOCATION;
}

aclError copy_memory(void* destination, const void* source, size_t size) {
  std::memmove(destination, source, size);
  return ACL_SUCCESS;
}

aclError copy_cann_version(char* destination) {
  std::snprintf(destination, ACL_PKG_VERSION_MAX_SIZE, "%s", get_setting("MOCK_CANN_VERSION", "9.0.0").c_str());
  return ACL_SUCCESS;
}

aclError reject_operator(const std::string& name) {
  return report_error(ACL_ERROR_OP_NOT_FOUND, "The mock of CANN does not implement the operator " + name + ".");
}
}  // namespace

std::string get_setting(const char* name, const char* default_value) {
  const char* value = std::getenv(name);
  return value ? value : default_value;
}

std::vector<std::string> split_string(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

int report_error(int error_code, const std::string& message) {
  error_message = message;
  return error_code;
}

extern "C" {
// Initialization and version.

// With CANN 8.3 or later, torch_npu's configuration makes device 0 current without starting it.
aclError aclInit(const char* configuration_path) {
  std::stringstream configuration;
  if (configuration_path) configuration << std::ifstream(configuration_path).rdbuf();
  if (configuration.str().find("defaultDevice") != std::string::npos) default_device = 0;
  return ACL_SUCCESS;
}
const char* aclrtGetSocName() {
  static const std::string name = get_setting("MOCK_CANN_SOC", "Ascend910B3");
  return name.c_str();
}
aclError aclsysGetCANNVersion(aclCANNPackageName, aclCANNPackageVersion* package) {
  return copy_cann_version(package->version);
}
aclError aclsysGetVersionStr(char*, char* version) { return copy_cann_version(version); }
const char* aclGetRecentErrMsg() {
  thread_local std::string returned_message;
  returned_message = std::exchange(error_message, "");
  return returned_message.c_str();
}

// Devices.

int drvGetDevNum(uint32_t* count) { return set_output(count, get_physical_device_count()); }
aclError aclrtGetDeviceCount(uint32_t* count) { return set_output(count, get_visible_device_ids().size()); }
aclError aclrtSetDevice(int32_t device) {
  auto device_ids = get_visible_device_ids();
  auto device_text = std::to_string(device);
  if (device < 0 || size_t(device) >= device_ids.size())
    return report_error(
        ACL_ERROR_RT_INVALID_DEVICEID,
        "EE1001: The argument is invalid.Reason: Set device failed, invalid device, set device=" + device_text);
  auto failing_ids = split_string(get_setting("MOCK_CANN_FAILING_CARDS"), ',');
  if (std::count(failing_ids.begin(), failing_ids.end(), std::to_string(device_ids[device])))
    return report_error(
        ACL_ERROR_RT_DEV_SETUP_ERROR,
        "EL0003: The argument is invalid.\n        TraceBack (most recent call last):\n"
        "        Failed to open device, retCode=0x7020014, deviceId=" + device_text + ".");
  started_device_mask |= uint64_t{1} << device;
  return set_output(&current_device, device);
}
aclError aclrtGetDevice(int32_t* device) {
  int index = current_device >= 0 ? current_device : default_device.load();
  return index >= 0 ? set_output(device, index) : ACL_ERROR_RT_CONTEXT_NULL;
}
// A context handle is its device index plus 1.
aclError aclrtGetCurrentContext(aclrtContext* context) {
  return set_output(context, reinterpret_cast<aclrtContext>(intptr_t{current_device} + 1));
}
aclError aclrtSetCurrentContext(aclrtContext context) {
  return set_output(&current_device, reinterpret_cast<intptr_t>(context) - 1);
}
aclError aclrtGetPrimaryCtxState(int32_t device, uint32_t*, int32_t* is_active) {
  return set_output(is_active, started_device_mask >> device & 1);
}
aclError aclrtDeviceCanAccessPeer(int32_t* can_access, int32_t, int32_t) { return set_output(can_access, 1); }
aclError aclGetDeviceCapability(uint32_t, aclDeviceInfo, int64_t* value) { return set_output(value, 20); }
aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t* value) {
  return set_output(value, attribute == ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE ? DEVICE_MEMORY_BYTES : 20);
}
aclError aclGetCannAttributeList(const aclCannAttr** attributes, size_t* count) {
  static const aclCannAttr SUPPORTED[] = {ACL_CANN_ATTR_INF_NAN, ACL_CANN_ATTR_BF16};
  *attributes = SUPPORTED;
  return set_output(count, std::size(SUPPORTED));
}
aclError aclGetCannAttribute(aclCannAttr, int32_t* value) { return set_output(value, 1); }
aclError aclrtGetSysParamOpt(aclSysParamOpt, int64_t* value) { return set_output(value, 0); }

// Memory.

aclError aclrtMalloc(void** pointer, size_t size, aclrtMemMallocPolicy) { return allocate_memory(pointer, size); }
aclError aclrtMallocAlign32(void** pointer, size_t size, aclrtMemMallocPolicy) {
  return allocate_memory(pointer, size);
}
aclError aclrtMallocHost(void** pointer, size_t size) { return allocate_memory(pointer, size); }
aclError aclrtFree(void* pointer) {
  std::free(pointer);
  return ACL_SUCCESS;
}
aclError aclrtFreeHost(void* pointer) { return aclrtFree(pointer); }
aclError aclrtMemcpy(void* destination, size_t, const void* source, size_t size, aclrtMemcpyKind) {
  return copy_memory(destination, source, size);
}
aclError aclrtMemcpyAsync(void* destination, size_t, const void* source, size_t size, aclrtMemcpyKind, aclrtStream) {
  return copy_memory(destination, source, size);
}
aclError aclrtMemset(void* pointer, size_t, int32_t value, size_t size) {
  std::memset(pointer, value, size);
  return ACL_SUCCESS;
}
aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free_bytes, size_t* total_bytes) {
  return set_output(free_bytes, *total_bytes = DEVICE_MEMORY_BYTES);
}

// Streams and events.

aclError aclrtCreateStream(aclrtStream* stream) { return set_output(stream, create_handle()); }
aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) { return aclrtCreateStream(stream); }
aclError aclrtStreamQuery(aclrtStream, aclrtStreamStatus* status) {
  return set_output(status, ACL_STREAM_STATUS_COMPLETE);
}
aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) { return set_output(event, create_handle()); }
aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t) { return set_output(event, create_handle()); }
aclError aclrtQueryEventStatus(aclrtEvent, aclrtEventRecordedStatus* status) {
  return set_output(status, ACL_EVENT_RECORDED_STATUS_COMPLETE);
}
aclError aclrtQueryEventWaitStatus(aclrtEvent, aclrtEventWaitStatus* status) {
  return set_output(status, ACL_EVENT_WAIT_STATUS_COMPLETE);
}
aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent, aclrtEvent) { return set_output(milliseconds, 1); }

// JIT-compiled operators. op-plugin uses one when an aclnn operator is missing; it fails in the task queue.

size_t aclGetCompileoptSize(aclCompileOpt) { return sizeof "disable"; }
aclError aclGetCompileopt(aclCompileOpt, char* value, size_t size) { return copy_memory(value, "disable", size); }
aclTensorDesc* aclCreateTensorDesc(aclDataType, int, const int64_t*, aclFormat) {
  return static_cast<aclTensorDesc*>(create_handle());
}
aclDataBuffer* aclCreateDataBuffer(void*, size_t) { return static_cast<aclDataBuffer*>(create_handle()); }
aclError aclopCompileAndExecute(
    const char* name, int, const aclTensorDesc* const[], const aclDataBuffer* const[], int,
    const aclTensorDesc* const[], aclDataBuffer* const[], const aclopAttr*, aclopEngineType, aclopCompileType,
    const char*, aclrtStream) {
  return reject_operator(name);
}
aclError aclopCompileAndExecuteV2(
    const char* name, int, aclTensorDesc*[], aclDataBuffer*[], int, aclTensorDesc*[], aclDataBuffer*[], aclopAttr*,
    aclopEngineType, aclopCompileType, const char*, aclrtStream) {
  return reject_operator(name);
}
}
