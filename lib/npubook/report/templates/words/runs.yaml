device: {cpu: CPU, npu: NPU, cuda: CUDA, rehearsal: 演练设备（非 NPU）}
run: {passed: 通过, failed: 未通过, crashed: 异常终止, skipped: 没有用例实际执行, host_error: 环境故障，不构成结论}
caveat:
  cpu_fallback: 有算子回退到 CPU 执行
  float64_downcast: float64 被降为 float32
  skipped_tests: 另有用例被跳过
  expected_failures: 部分用例是预期失败
  tests_not_run: 文件中有用例没有运行
  warnings_disabled: 告警已关闭，无法排除回退到 CPU
environment: {OS: 操作系统, architecture: 架构, device_name: 设备}
reach:
  not_seen: 未观察到该文件按名称调用本 API
  no_data: 用例用到了本 API，未观察到它收到或返回张量（经变量间接调用时无法观察）
  cpu: 用例用到了本 API，但其入参、返回值与所属对象中只观察到 CPU 张量
  device: 用例用到了本 API，且其入参、返回值或所属对象中有该设备上的数据
  device_call: 本 API 是设备接口，观察到用例调用了它在该设备上的形式
support: {passed: 通过, qualified: 有保留地通过, failed: 未全部通过}
support_obstacle:
  failed: 该硬件上有未通过的运行
  other_file: 交付的文件尚未在该硬件上运行
  not_synchronized: 未在每个用例之后同步设备
  device_unused: 没有证据表明本 API 使用了该设备
  silent_cpu_path: 从 op-plugin 的源码看，本 API 在 CPU 上计算且不发出告警
  api_not_reached: 未观察到用例检验本 API
raised_by:
  api: 报错来自本 API 的调用
  setup: 报错来自用例中的其他调用，而不是本 API
  null: 从日志无法判断报错是否来自本 API
fault:
  no_cann: 未找到 CANN 的库。请安装 CANN，并把 `setup:` 设为它的 `set_env.sh`
  version_mismatch: torch_npu 与 torch 的版本不匹配。请安装与该 torch 配套的 torch_npu
  atb_library: ATB 库缺失或版本不匹配。请安装与 CANN 配套的 NNAL，并加载它的 `set_env.sh`
  device_busy: 设备管理模块初始化失败，常见原因是设备被其他容器占用。请释放设备或改用其他设备
  operator_package: 设备启动时算子包校验失败。请重新安装与该芯片配套的算子包
  device_memory: 设备内存不足，无法启动。请用 `npu-smi info` 查看占用情况
  device_start: 设备无法启动。请用 `npu-smi info` 检查设备与驱动
  visible_devices: "`ASCEND_RT_VISIBLE_DEVICES` 的取值无效。请按升序填写 0 到 N-1 的编号；容器内的编号与 `npu-smi info` 显示的无关"
  runtime_init: CANN 运行时初始化失败。请用 `npu-smi info` 检查驱动，并确认容器已挂载设备与驱动
  hccl_init: HCCL 初始化失败。请结束该设备上残留的进程，稍后重试
  cann_python: CANN 的 Python 组件不可用。请加载 `set_env.sh`，并检查它依赖的 Python 包及 numpy 版本
  kernel_load: 算子内核加载失败，多为安装问题。请检查 kernels 包与芯片、CANN 版本是否配套
  source_checkout: 导入的是 torch_npu 的源码目录，而不是已安装的包。请离开该目录，或把它移出 `PYTHONPATH`
  backend_import: torch_npu 导入失败。请查看日志中最早的报错
  no_torch_npu: 该解释器未安装 torch_npu。请在昇腾主机上安装后重试
  no_device: torch 未找到可用的设备。请检查驱动与设备可见性设置
  no_compiler: 演练设备需要 C++ 编译器。请安装 g++，或通过 `CXX` 指定
  framework_unpatched: PyTorch 的测试框架尚未打上 torch_npu 的 patch。请把版本分支中 `test_upstream/torch/` 下的 patch 应用到已安装的 torch（v2.7.1 可运行 `torch_env_patch.sh`）
  missing_package: 用例依赖的 Python 包未安装。请安装后重试
