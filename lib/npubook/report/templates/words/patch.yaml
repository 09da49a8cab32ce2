edit:
  device_argument: 创建张量时指定 `device`，使它位于 NPU 上
  move: 把模块或张量移到 NPU 上
  cuda_device: 把写死的 CUDA 设备改为有 NPU 时使用 NPU
  cuda_guard: 放宽只允许 CUDA 的条件，使 NPU 也能执行
  only_for: 在实例化用例的 `only_for` 中加入 NPU
  hccl: 有 NPU 时改用 HCCL 或 TorchNPU 的分布式装饰器
  float_for_double: 有 NPU 时把写死的 float64 改为 float32
  skip_dtypes: 在 NPU 上跳过下列数据类型的变体
  capability: "`get_device_capability` 返回 None 时，为它提供替代值"
  dtypes: 用 `dtypesIfPRIVATEUSE1` 单独指定 NPU 上的数据类型
  transfer_to_npu: 有 NPU 时导入 `transfer_to_npu`，以转发 CUDA 调用
device_use:
  device: 它未经修改就会以设备上的数据检验本 API，无需新增 patch。
  device_call: 它未经修改就会调用本 API 在当前设备上的形式，无需新增 patch。
  allocation: 它未经修改就会在设备上分配内存，无需新增 patch。
  indirect: 它本身已经使用设备，运行中未观察到本 API 接收或返回张量，因此无需新增 patch。
  no_data: 该用例的运行中未观察到本 API 接收或返回张量，因此无需新增 patch。
  unrelated: 本 API 与硬件无关，本次不修改该用例。
  passes_tensors: 本 API 与硬件无关；该用例的数据位于 CPU，本次不修改它。
  device_free: 该用例及其同文件的辅助代码没有指定加速设备，本次不修改它。
  device_generic: 它已按设备参数化，因此无需新增 patch。
# `adaptation_failure` is for maintainers; `trial_obstacle` and `attempt_failure` are for the author.
adaptation_failure:
  fails: 运行时它未能通过
  skipped: 运行时它仍被跳过
  cpu_data: 未观察到它把设备上的数据交给本 API，也未找到可行的改法
  not_reached: 运行时未观察到它调用本 API
  dtypes: 它用到了设备不支持的数据类型
trial_obstacle:
  multiprocess: 该用例属于分布式测试或可能启动其他进程，未能通过试运行确认，需在 NPU 主机上运行
  network: 该用例可能联网、启动其他程序或编译扩展，不自动运行
  rehearsal_limit: 演练设备无法完整运行该用例
  missing_package: 解释器缺少该用例依赖的包
  missing_library: 本机的环境缺少该用例要加载的动态库
  skipped_on_host: 该用例在本机被跳过，原因与设备无关
  no_device: 没有可用于试运行的设备
  timeout: 搜索修改方案时有试运行超时，未能得出结论
attempt_failure:
  fails: 未经修改时未通过，也未找到使它通过的自动修改
  skipped: 未经修改时没有执行，也未找到使它执行并通过的自动修改
  cpu_data: 未经修改时通过，但未观察到本 API 收到设备上的数据，也未找到使它做到这一点并通过的自动修改
  not_reached: 未经修改时通过，但未观察到它调用本 API
  dtypes: 用到了试运行设备拒绝的数据类型，未能自动避开
  existing_broken: 找到了修改方法，但该文件已有的 patch 无法应用或用到未定义的名称
test_outcome: {passed: 通过, failed: 失败, error: 出错, skipped: 跳过, expected_failure: 预期失败}
repair:
  crlf: 使用 CRLF 换行
  hunks: 补丁块的行数或顺序有误
  whitespace: 空白字符与上游文件不一致
  context: 缺少上下文行
  fuzz: 上下文与上游文件不完全一致
