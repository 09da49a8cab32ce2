status: {active: 有效, deprecated: 已弃用, absent: 不存在, error: 调查失败}
basis: {observed: 运行观察, inferred: 阅读源码推断}
kind: {function: 函数, method: 方法, property: 属性, class: 类, attribute: 变量, module: 模块}
finding:
  device_check: 显式设备判断
  device_path: 访问设备或后端接口
  tensor_op: Tensor / Storage 操作
  native_call: C++ 扩展调用
  incidental_call: 辅助步骤中的 C++ 调用（不影响结论）
  unresolved: 未能解析的调用或运算
  host_call: 按声明或所属子系统判断只处理主机对象的 C++ 接口
  callback: 调用运行时才确定的函数或对象，如回调（其行为未分析，不计入本 API）
  opaque: 类型未能确定、推断不涉及设备计算的值
doubt:
  unresolved: 它执行的部分代码要到运行时才能确定
  native_call: 它依赖的 C++ 实现没有声明是否涉及设备
  abstract: 它只约定接口，行为取决于子类
  device_name: 它的名称含有指向设备或后端的词
  opaque_base: 它的基类不在 PyTorch 的 Python 源码中
  no_source: 未能定位它的完整实现
# How operators run on an NPU. Fields are those of `str.format`.
route:
  kernel: "{operators}已有 NPU 内核（可能只是部分重载或 out 变体）。"
  composite: "{operators}在 PyTorch 中有组合实现。"
  fallback: "{operators}不在 torch_npu 的算子清单中，预计回退到 CPU。"
  unlisted: "{operators}未列入 torch_npu 的算子清单。"
result: {passed: 通过, failed: 未通过, error: 出错, expected_failure: 预期失败, returned: 正常返回}
# How other definitions of torch use an undocumented API. `constructor` is `caller` for a class. Fields are those of `str.format`.
relation:
  reads_state: "用到 {state} 的代码包括 {names}。"
  writes_state: "设置 {state} 的代码包括 {names}。"
  subclass: "它的子类包括 {names}。"
  decorated: "它是装饰器，用于 {names}。"
  raiser: "PyTorch 中抛出它的代码包括 {names}。"
  caller: "它在 PyTorch 中的调用方包括 {names}。"
  constructor: "PyTorch 中创建其实例的代码包括 {names}。"
  reader: "PyTorch 中用到它的代码包括 {names}。"
# What a function does, by the verb of its `Action`. Fields are those of `str.format`.
verb:
  get: "获取 {noun}"
  find: "查找 {noun}"
  compute: "计算 {noun}"
  infer: "推导 {noun}"
  create: "创建 {noun}"
  rebuild: "重建 {noun}"
  generate: "生成 {noun}"
  extract: "提取 {noun}"
  collect: "收集 {noun}"
  parse: "解析 {noun}"
  convert: "转换 {noun}"
  format: "格式化 {noun}"
  resolve: "解析得到 {noun}"
  concat: "拼接 {noun}"
  flatten: "展平 {noun}"
  unflatten: "还原 {noun}"
  normalize: "规范化 {noun}"
  reorder: "重排 {noun}"
  wrap: "包装 {noun}"
  read: "读取 {noun}"
  broadcast: "广播 {noun}"
  set: "设置 {noun}"
  register: "注册 {noun}"
  add: "添加 {noun}"
  remove: "移除 {noun}"
  clear: "清空 {noun}"
  reset: "重置 {noun}"
  update: "更新 {noun}"
  save: "保存 {noun}"
  load: "加载 {noun}"
  write: "写入 {noun}"
  enable: "启用 {noun}"
  disable: "禁用 {noun}"
  mark: "标记 {noun}"
  prepare: "准备 {noun}"
  initialize: "初始化 {noun}"
  configure: "配置 {noun}"
  rename: "重命名 {noun}"
  preserve: "保留 {noun}"
  record: "记录 {noun}"
  apply: "应用 {noun}"
  check: "校验 {noun}"
  is: "判断{subject}是否为 {noun}"
  is_from: "判断{subject}是否来自 {noun}"
  has: "判断{subject}是否含有 {noun}"
