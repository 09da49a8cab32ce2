outcome:
  upstream_as_is: 沿用社区用例
  patch_upstream: 适配社区用例
  issue_only: 仅提 Issue
  new_test: 新增测试文件
  absent: API 不存在
  undecided: 暂不能确定
delivery:
  upstream_as_is: 直接沿用社区用例
  patch_upstream: 通过 patch 把社区用例适配到 NPU
  issue_only: 仅提交本 Issue，不新增测试文件，也不提交 patch
  new_test: 在 TorchNPU 仓的 `test/` 下新增测试
gap:
  no_test_tree: 没有可检索的社区测试目录
  table_tests: 该 API 登记在社区的 OpInfo、ModuleInfo 或 OptimizerInfo 表中，由表驱动的用例需要人工确认
  coverage_unknown: 社区覆盖情况未能确定
  hardware_unknown: 硬件相关性未能判定
  not_importable: 在该环境中无法导入或访问它
rejection:
  skipped: 从源码看被跳过或预期失败
  other_device: 从源码看限定了其他设备或后端
  other_layout: 涉及其他张量类型
  other_subsystem: 涉及其他子系统
  other_backend: 涉及其他后端
  undetected: 在 CPU 上向本 API 注入错误后仍然通过
  not_reached: 在 CPU 上运行时未观察到对本 API 的调用
  one_boolean: 在 CPU 上运行时只得到 `True` 与 `False` 中的一种结果
  not_runnable: 在 CPU 上试运行时被跳过、未通过或未能完成，无法检验能否发现本 API 的错误
  unproven: 未经注入错误的运行证实能发现本 API 的错误
# The title of a scenario that the description of its code does not make evident.
case:
  integers: 输入含整数类型
  non_contiguous: 非连续张量
  empty_tensor: 空张量
  empty_storage: 空存储
  byte_boundaries: 字节边界值
  all_byte_values: 全部 256 个字节值
  storage_slice: 存储切片
  gradient: 反向传播
  same_seed: 相同随机种子
  statistics: 多次采样
  nan_input: 含 NaN 的输入
  reverse: 设置后再改回
  independent_copy: 副本独立于原对象
  hook_order: 多个 hook 的执行顺序
  fields: 各字段的取值
  override: 交给 `__torch_function__` 重载处理
  equality: 相等比较
  modes: 逐一传入文档列出的取值
  counter: 统计量随内存分配与释放变化
  peak: 峰值及其重置
  round_trip: 设置后读回
  context: 进入与退出上下文
  ordering: 同步与执行顺序
  spellings: 设备参数的等价写法
  replay: 图的捕获与重放
# What a kind of assertion checks, in the order of mention.
checked_aspect:
  value: 结果
  identity: 结果
  type: 结果
  length: 结果
  shape: 结果
  effect: 副作用
  gradient: 梯度
  error: 异常行为
test_problem:
  fails: 在没有 NPU 的环境中未通过
  leaks: 结束后没有恢复全局状态，或在当前目录留下了文件
  blind: 在本 API 的实现有误时仍可能通过
sabotage:
  noop: 不执行并返回 None
  idle: 不执行并返回对象自身
  inert: 换成不起作用的上下文管理器
  wrong: 返回错误的值
  wrong_once: 只在第一次调用时返回错误的值
  misshapen: 返回错误的形状
  not_none: 不执行并返回 None 以外的对象
objection:
  fails: 在检验时未通过
  leaks: 结束后没有恢复全局状态，或在当前目录留下了文件
  blind: 没有用到本 API，或在它被破坏后仍然通过
obstacle:
  never_call: 未能排除它联网、启动进程或有其他副作用，因此生成用例时不调用它
  needs_device: 它的行为可能取决于具体的设备，因此不以 CPU 上的结果为预期值
  needs_server: 它需要的客户端包或服务程序没有安装
  of_host: 它的结果可能随主机或构建配置而变，因此不作为其他环境的预期值
  not_found: 在解释器中未能按名称取得它
  abstract: 它是抽象方法，行为由子类的实现决定
  no_receiver: 未能构造出会用到这个定义的对象
  no_argument: 未能为必需的参数构造取值
  no_call: 生成用例时尝试的调用都没有正常返回
  nothing_seen: 调用可以执行，但未能从其返回值或效果自动得出有效的断言
  unproven: 候选用例未通过检验（须在 CPU 上通过两次、不遗留状态，并在 API 被破坏时失败）
  unfinished: 生成用例的进程异常终止或超时
docs_edit:
  entry: 新增条目
  support: 按 NPU 上通过的结果更新支持情况
  link: 把原生文档链接改为本版本的地址
  dtypes: 删除数据类型说明（本 API 属于非计算类）
  dtype_list: 按 NPU 上的实测结果更新数据类型说明
docs_left:
  dtype_note: 数据类型说明与 NPU 上的实测结果不符，且不是单一列表
  no_page: 没有找到收录同一模块的页面，而按规范不新建页面
  format: 该条目或页面使用的是旧格式
