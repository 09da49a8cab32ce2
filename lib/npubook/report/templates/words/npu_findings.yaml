symptom:
  value: 计算结果与 CPU 不一致
  gradient: 梯度与 CPU 不一致
  input: 调用后入参的值与 CPU 不一致
  dtype: 结果的数据类型与 CPU 不一致
  shape: 结果的形状与 CPU 不一致
  stride: 结果的 stride 与 CPU 不一致
  device: 结果所在的设备有误
  alias: 结果与入参是否共享内存与 CPU 不一致
  error: 对 CPU 接受的输入报错
  missing_error: 对非法输入的报错与 CPU 不一致
  unknown: 未通过与 CPU 的一致性校验
