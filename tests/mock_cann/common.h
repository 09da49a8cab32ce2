// Shared by the mock's runtime and operators. The ACL headers come from the installed torch_npu wheel.
#pragma once
#include <acl/acl.h>

#include <functional>
#include <string>
#include <vector>

// Returns the environment variable `name`, or `default_value` if it is unset.
std::string get_setting(const char* name, const char* default_value = "");

std::vector<std::string> split_string(const std::string& text, char separator);

// Stores `message` for this thread's next aclGetRecentErrMsg call, and returns `error_code`.
int report_error(int error_code, const std::string& message);

// Appends `kernel` to the graph that `stream` is capturing. Returns false if it is not capturing.
bool capture_kernel(aclrtStream stream, const std::function<void()>& kernel);

// Returns whether this process has started a capture, whose kernels keep pointers to their arguments.
bool has_started_capture();
