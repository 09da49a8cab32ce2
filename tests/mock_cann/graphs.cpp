// Graph capture. A graph is the list of the kernels that were launched on its stream, and a replay runs them.
#include <atomic>
#include <map>
#include <mutex>

#include "common.h"

namespace {
using Graph = std::vector<std::function<void()>>;

std::mutex capture_mutex;
auto& graphs_by_stream = *new std::map<aclrtStream, Graph*>;  // never destroyed: the task queue can outlive it
std::atomic<bool> is_any_capture_started{false};

Graph* find_graph(aclrtStream stream) {
  std::lock_guard<std::mutex> lock(capture_mutex);
  return graphs_by_stream[stream];
}

void set_graph(aclrtStream stream, Graph* graph) {
  std::lock_guard<std::mutex> lock(capture_mutex);
  graphs_by_stream[stream] = graph;
}
}  // namespace

bool capture_kernel(aclrtStream stream, const std::function<void()>& kernel) {
  Graph* graph = find_graph(stream);
  if (graph) graph->push_back(kernel);
  return graph;
}

bool has_started_capture() { return is_any_capture_started; }

extern "C" {
aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode) {
  is_any_capture_started = true;
  return set_graph(stream, new Graph), ACL_SUCCESS;
}
aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus* status, aclmdlRI* model) {
  Graph* graph = find_graph(stream);
  if (model) *model = graph;
  *status = graph ? ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE : ACL_MODEL_RI_CAPTURE_STATUS_NONE;
  return ACL_SUCCESS;
}
aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* model) {
  *model = find_graph(stream);
  return set_graph(stream, nullptr), ACL_SUCCESS;
}
aclError aclmdlRIExecuteAsync(aclmdlRI model, aclrtStream) {
  for (const auto& kernel : *static_cast<Graph*>(model)) kernel();
  return ACL_SUCCESS;
}
aclError aclmdlRIDestroy(aclmdlRI model) { return delete static_cast<Graph*>(model), ACL_SUCCESS; }
}
