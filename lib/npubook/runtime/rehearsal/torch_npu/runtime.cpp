// The runtime of the rehearsal device: devices, memory, streams, events and generators.
// The build defines TORCH_MINOR as the minor version number of torch 2.
// device.cpp includes this file.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

namespace {
using c10::Device;
using c10::DeviceIndex;
using c10::DispatchKey;
using c10::Stream;

constexpr auto NPU = c10::DeviceType::PrivateUse1;
constexpr int MAX_DEVICE_COUNT = 16;
constexpr int64_t TOTAL_MEMORY_BYTES = int64_t{1} << 32;  // as in npu/devices.py
thread_local DeviceIndex current_device = 0;

// Returns NPUBOOK_REHEARSAL_CARDS, or 1 if it is unset. It is not cached, because a forked process may change it.
DeviceIndex get_device_count() {
  const char* value = std::getenv("NPUBOOK_REHEARSAL_CARDS");
  return value ? std::clamp(std::atoi(value), 1, MAX_DEVICE_COUNT) : 1;
}

// Returns `index`, or the current device's if it is negative. Throws if there is no such device.
DeviceIndex resolve_index(DeviceIndex index) {
  TORCH_CHECK(
      index <= 0 || index < get_device_count(), "the rehearsal device does not implement npu:", int(index),
      "; its device count is ", int(get_device_count()));
  return index < 0 ? current_device : index;
}

// One statistic of torch.npu.memory_stats. `Counter` in kernels.py has the same layout.
struct Counter {
  int64_t current = 0, peak = 0, allocated = 0, freed = 0;

  void add(int64_t amount) {
    peak = std::max(peak, current += amount);
    (amount > 0 ? allocated : freed) += std::abs(amount);
  }
};

// Allocates host memory, and maintains the statistics that torch.npu reports.
// As in a caching allocator, freed bytes remain reserved until the cache is emptied.
struct MemoryTracker {
  std::mutex lock;
  std::map<const char*, size_t> blocks;
  std::array<Counter, 3> counters;
  Counter &allocations = counters[0], &bytes = counters[1], &reserved_bytes = counters[2];

  void* allocate(size_t size) {
    if (size == 0) return nullptr;
    void* data = c10::alloc_cpu(size);
    std::lock_guard<std::mutex> guard(lock);
    blocks[static_cast<char*>(data)] = size;
    allocations.add(1);
    bytes.add(size);
    reserved_bytes.add(std::max<int64_t>(bytes.current - reserved_bytes.current, 0));
    return data;
  }
  void deallocate(void* data) {
    std::lock_guard<std::mutex> guard(lock);
    bytes.add(-int64_t(blocks.extract(static_cast<char*>(data)).mapped()));
    allocations.add(-1);
    c10::free_cpu(data);
  }
  bool contains(const void* data) {
    std::lock_guard<std::mutex> guard(lock);
    auto block = blocks.upper_bound(static_cast<const char*>(data));
    return block != blocks.begin() && (--block, data < block->first + block->second);
  }
  void empty_cache() {
    std::lock_guard<std::mutex> guard(lock);
    reserved_bytes.add(bytes.current - reserved_bytes.current);
  }
};
// One for each device, and one for pinned memory. Never destroyed, because tensors outlive static objects.
MemoryTracker *const memory = new MemoryTracker[MAX_DEVICE_COUNT], &pinned = *new MemoryTracker;

// Returns the index of the device whose memory contains `data`, or else that of the current device.
DeviceIndex find_device_index(const void* data) {
  for (DeviceIndex index = 0; index < MAX_DEVICE_COUNT; ++index)
    if (memory[index].contains(data)) return index;
  return current_device;
}

struct PinnedAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* data = pinned.allocate(size);
    return {data, data, [](void* block) { pinned.deallocate(block); }, Device(c10::kCPU)};
  }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};

#if TORCH_MINOR >= 9
struct Allocator : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {
    for (DeviceIndex index = 0; index < MAX_DEVICE_COUNT; ++index) memory[index].empty_cache();
  }
  void recordStream(const c10::DataPtr&, Stream) override {}
  void resetAccumulatedStats(DeviceIndex index) override {
    for (Counter& counter : memory[resolve_index(index)].counters) counter.allocated = counter.freed = 0;
  }
  void resetPeakStats(DeviceIndex index) override {
    for (Counter& counter : memory[resolve_index(index)].counters) counter.peak = counter.current;
  }
  // No `override`: torch 2.9 lacks it.
  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) {
    int64_t reserved_bytes = memory[resolve_index(index)].reserved_bytes.current;
    return {std::max<int64_t>(TOTAL_MEMORY_BYTES - reserved_bytes, 0), TOTAL_MEMORY_BYTES};
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    const Counter* counter = memory[resolve_index(index)].counters.data();
    for (auto* stat : {&stats.allocation[0], &stats.allocated_bytes[0], &stats.reserved_bytes[0]}) {
      stat->current = counter->current, stat->peak = counter->peak;
      stat->allocated = counter->allocated, stat->freed = counter->freed;
      ++counter;
    }
    return stats;
  }
#else
struct Allocator : c10::Allocator {
#endif
  c10::DataPtr allocate(size_t size) override {
    void* data = memory[current_device].allocate(size);
    auto deleter = [](void* block) { memory[find_device_index(block)].deallocate(block); };
    return {data, data, deleter, Device(NPU, current_device)};
  }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};
Allocator& allocator = *new Allocator;

// Kernels execute immediately, but a query reports them as pending until the host has synchronized with them, so that a
// test can detect a missing synchronization. A query also completes them, so that a polling loop terminates.
class StreamTracker {
 public:
  // For each stream, by its hash, the number of its tasks that precede a point of execution.
  using VectorClock = std::map<uint64_t, uint64_t>;

  void submit_task(const Stream& stream) {
    std::lock_guard<std::mutex> guard(lock);
    ++clocks[stream.device_index()][stream.id()][stream.hash()];
  }
  VectorClock get_clock(const Stream& stream) {
    std::lock_guard<std::mutex> guard(lock);
    return clocks[stream.device_index()][stream.id()];
  }
  void add_dependency(const Stream& stream, const VectorClock& clock) {
    std::lock_guard<std::mutex> guard(lock);
    merge_clock(clocks[stream.device_index()][stream.id()], clock);
  }
  // Completes the tasks that precede `clock`, and returns whether all were complete already.
  bool complete_tasks(const VectorClock& clock) {
    std::lock_guard<std::mutex> guard(lock);
    return !merge_clock(completed, clock);
  }
  void complete_device(DeviceIndex index) {
    std::lock_guard<std::mutex> guard(lock);
    for (const auto& [_, clock] : clocks[index]) merge_clock(completed, clock);
  }

 private:
  // Advances `target` to at least `source`, and returns whether it changed.
  static bool merge_clock(VectorClock& target, const VectorClock& source) {
    bool has_changed = false;
    for (const auto& [stream_hash, task_count] : source)
      if (target[stream_hash] < task_count) target[stream_hash] = task_count, has_changed = true;
    return has_changed;
  }

  std::mutex lock;
  std::map<c10::StreamId, VectorClock> clocks[MAX_DEVICE_COUNT];
  VectorClock completed;
};
StreamTracker& streams = *new StreamTracker;

thread_local c10::StreamId current_streams[MAX_DEVICE_COUNT] = {};
std::atomic<c10::StreamId> last_stream{0};

Stream create_stream(Device device, c10::StreamId id) {
  return Stream(Stream::UNSAFE, Device(NPU, resolve_index(device.index())), id);
}

Stream get_current_stream(Device device) {
  return create_stream(device, current_streams[resolve_index(device.index())]);
}

struct Guard : c10::impl::DeviceGuardImplInterface {
  struct Event {
    StreamTracker::VectorClock clock;
    std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  };
  static Event* get_event(void* handle) { return static_cast<Event*>(handle); }
  // Before torch 2.7 the stream accessors must not throw, so the current device stands in for one that does not exist.
  static Device replace_invalid_device(Device device) {
    return TORCH_MINOR < 7 && device.index() >= get_device_count() ? Device(NPU) : device;
  }

  c10::DeviceType type() const override { return NPU; }
  Device exchangeDevice(Device device) const override {
    return Device(NPU, std::exchange(current_device, resolve_index(device.index())));
  }
  Device getDevice() const override { return Device(NPU, current_device); }
  void setDevice(Device device) const override { exchangeDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index() && device.index() < MAX_DEVICE_COUNT) current_device = device.index();
  }
  DeviceIndex deviceCount() const noexcept override { return get_device_count(); }
  Stream getStream(Device device) const noexcept(TORCH_MINOR < 7) override {
    return get_current_stream(replace_invalid_device(device));
  }
  Stream getDefaultStream(Device device) const override { return create_stream(device, 0); }
  Stream getNewStream(Device device, int) const override { return create_stream(device, ++last_stream); }
  Stream getStreamFromGlobalPool(Device device, bool) const override { return getNewStream(device, 0); }
  Stream exchangeStream(Stream next) const noexcept(TORCH_MINOR < 7) override {
    Device device = replace_invalid_device(next.device());
    return create_stream(device, std::exchange(current_streams[resolve_index(device.index())], next.id()));
  }
  bool queryStream(const Stream& stream) const override { return streams.complete_tasks(streams.get_clock(stream)); }
  void synchronizeStream(const Stream& stream) const override { queryStream(stream); }
  void synchronizeDevice(DeviceIndex index) const override { streams.complete_device(resolve_index(index)); }
  void record(void** event, const Stream& stream, DeviceIndex, c10::EventFlag) const override {
    destroyEvent(std::exchange(*event, new Event{streams.get_clock(stream)}), 0);
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override { delete get_event(event); }
  void block(void* event, const Stream& stream) const override {
    if (event) streams.add_dependency(stream, get_event(event)->clock);
  }
  bool queryEvent(void* event) const override { return !event || streams.complete_tasks(get_event(event)->clock); }
  void synchronizeEvent(void* event) const override { queryEvent(event); }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(get_event(end)->time - get_event(start)->time).count();
  }
};

// Salts the seed, so that the sequence differs from the CPU's for the same seed, as on any accelerator.
struct Generator : c10::GeneratorImpl {
  static constexpr uint64_t SALT = 0x6e7075;
  at::Generator inner = at::detail::createCPUGenerator(c10::default_rng_seed_val ^ SALT);
  Generator(DeviceIndex index) : GeneratorImpl(Device(NPU, index), c10::DispatchKeySet(DispatchKey::PrivateUse1)) {}
  void set_current_seed(uint64_t seed) override { inner.set_current_seed(seed ^ SALT); }
  uint64_t current_seed() const override { return inner.current_seed() ^ SALT; }
  uint64_t seed() override { return inner.seed() ^ SALT; }
  void set_offset(uint64_t) override { get_offset(); }
  uint64_t get_offset() const override { TORCH_CHECK(false, "the rehearsal device does not implement offsets"); }
  void set_state(const c10::TensorImpl& state) override { inner.unsafeGetGeneratorImpl()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return inner.get_state().getIntrusivePtr(); }
  Generator* clone_impl() const override {
    auto* copy = new Generator(device().index());
    copy->inner = inner.clone();
    return copy;
  }
};
at::Generator new_generator(DeviceIndex index) { return at::make_generator<Generator>(resolve_index(index)); }

const at::Generator& get_default_generator(DeviceIndex index) {
  static const auto* generators = [] {
    auto* result = new std::vector<at::Generator>;
    while (result->size() < MAX_DEVICE_COUNT) result->push_back(at::make_generator<Generator>(result->size()));
    return result;
  }();
  return generators->at(index < 0 ? current_device : index);
}

// Reallocates `storage` with `size` bytes, preserving its content.
void resize_storage(const c10::Storage& storage, size_t size) {
  c10::DeviceGuard guard(storage.device());
  c10::DataPtr data = allocator.allocate(size);
  if (size_t copy_size = std::min(size, storage.nbytes())) std::memcpy(data.get(), storage.data(), copy_size);
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(size);
}

// No `override`: which of these exist depends on the torch version.
struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const { return true; }
  bool isAvailable() const { return true; }
  bool hasPrimaryContext(DeviceIndex) const { return true; }
  DeviceIndex deviceCount() const { return get_device_count(); }
  DeviceIndex getCurrentDevice() const { return current_device; }
  Device getDeviceFromPtr(void* data) const { return Device(NPU, find_device_index(data)); }
  const at::Generator& getDefaultGenerator(DeviceIndex index) const { return get_default_generator(index); }
  at::Generator getNewGenerator(DeviceIndex index) const { return new_generator(index); }
  bool isPinnedPtr(const void* data) const { return pinned.contains(data); }
  c10::Allocator* getPinnedMemoryAllocator() const {
    static auto* pinned_allocator = new PinnedAllocator;
    return pinned_allocator;
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const { resize_storage(storage, size); }
};
}  // namespace
