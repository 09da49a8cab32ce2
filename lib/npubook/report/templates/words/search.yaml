verdict: {accepted: 接受, excluded: 排除, unconfirmed: 无法确认}
reason:
  reaches: 指向本 API
  forwarded: 经测试工具的包装函数调用本 API
  unique_name: 接收者类型未知，但未找到同名的其他定义
  mocked: 用 mock 替换本 API
  namesake: 指向同名的其他定义
  override: 指向子类对本 API 的重写
  scripted: 位于由 TorchScript 编译的代码中，不执行 Python 实现
  other_class: 实现相同，但接收者不属于所问的类
  other_object: 方法相同，但接收者是另一个对象
  unknown_receiver: 接收者的类型未能完全确定
  ambiguous: 接收者有多种可能的类型
  maybe_subclass: 只知道接收者的基类，不能排除它属于所问的类
  maybe_overridden: 本 API 是待重写的占位实现，接收者可能已重写它
  in_text: 位于字符串形式的代码中
  stated: 作者判定
  unparsed: 所在文件无法解析
# What the lines that a command matches are, as a predicate after their count.
site_meaning:
  api: 是本 API
  forwarded: 经 `torch.testing._internal` 的包装函数调用本 API
  ambiguous: 视接收者而定，可能是本 API
  mocked: 只是用 mock 替换本 API，不执行它
  stated: 经复核不是本 API
  override: 是子类的重写，不计入本 API
  other_class: 是经其他类调用的同一方法，不计入本 API
  other_object: 是其他对象上的同一方法，不计入本 API
  scripted: 在由 TorchScript 编译的代码中，不执行 Python 实现，不计入本 API
  namesake: 是测试代码或其他库中的同名对象
  in_text: 是字符串中的代码文本
  unknown: 未确认所指的对象，不计入覆盖
coverage: {none: 无覆盖, partial: 覆盖不完整, full: 所列场景均有覆盖, unknown: 未能确定}
role: {asserted: 与断言相关, raises: 位于异常断言中, scaffolding: 未能确认}
fault_detection: {detected: 实测能发现错误, undetected: 实测未发现注入的错误, not_reached: 实测未观察到调用, one_boolean: 实测只得到一种布尔结果}
test_context: {other_layout: 涉及其他张量类型, other_subsystem: 涉及其他子系统, other_backend: 涉及其他后端}
# Why a community test cannot verify the API, as a clause after its name.
unfitness:
  skipped: 被跳过或标为预期失败
  other_device: 限定了运行的设备或后端
  one_boolean: 在 CPU 上运行时只得到 `True` 与 `False` 中的一种结果
dtype_family: {floating: 浮点, integer: 整数}
portability:
  generic: 设备泛化
  double_only: 设备泛化，默认 dtype 只有双精度
  cpu_only: 未确认使用被测设备
  cuda_only: 含 CUDA / GPU 条件或代码
  other_device: 限定了设备或后端
  skipped: 被跳过或预期失败
scenario:
  dedicated: 专项用例
  result: 调用的结果或效果
  parameter: 传入参数
  dtype: 输入的 dtype 类别
  empty: 空输入
  view: 存储切片
  branch: 源码分支
  raises: 抛出
  error: 异常场景
  device: 按设备参数化
