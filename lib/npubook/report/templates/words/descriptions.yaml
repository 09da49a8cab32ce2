# The phrases from which `report/descriptions/` composes the description of a test. Fields are those of `str.format`.
description:
  # Punctuation
  items: "{first}、{second}"
  clauses: "{first}，{second}"
  last_clause: "{first}，且{second}"
  alternatives: "{first}或{second}"
  then: "{first}；再{second}"
  otherwise: "{first}；否则{second}"
  after_context: "{first}；退出该块后{second}"
  titled: "{topic}：{body}"
  sentence: "{body}。"
  branch_true: "{condition}成立的分支"
  branch_false: "{condition}不成立的分支"
  # Steps
  bind: 令{items}
  run: 执行{items}
  call: 调用{items}
  construct: 构造{items}
  read: 读取{items}
  check: 验证{items}
  check_after: "{steps}，验证{items}"
  binding: "{name}为{value}"
  named_result: "{call}得到{name}"
  rebind: 重新构造{name}
  define: 定义{name}
  raise: 主动抛出{error}
  seed: 把随机种子设为{seed}
  spy: 用{spy}记录对{function}的调用
  recorded_argument: "{spy}记录到的实参"
  in_context: 在{statement}块内{body}
  loop: 对{values}中的每个{name}，{body}
  conditional: 当{condition}时{body}
  on_each_rank: 在每个 rank 上{body}
  delegated: 通过{launcher}{body}
  on_both_devices: 在目标设备和 CPU 上各计算一次（{body}），分别得到{first}和{second}
  # Values
  target_device: 目标设备
  tensor: 张量
  typed_tensor: "{dtype}张量"
  tensor_data: "{tensor} {argument}"
  tensor_range: 由小于{argument}的全部非负整数组成的{tensor}
  tensor_shaped: 形状为{argument}的给定{tensor}
  tensor_zeros: 形状为{argument}的全 0 {tensor}
  tensor_ones: 形状为{argument}的全 1 {tensor}
  tensor_random: 形状为{argument}的随机{tensor}
  tensor_uninitialized: 形状为{argument}的未初始化{tensor}
  tensor_empty: 形状为{argument}的空{tensor}
  placed: "{device}上的{value}"
  placed_qualified: "{device}上{value}"
  requires_grad: "{value}（需要梯度）"
  transposed: "{value}的转置"
  untyped_storage: "{value}的无类型存储"
  indexed: "{value}的{index}部分"
  # Operands of assertions. `possessive` starts each phrase on a part of `owner`, and `its` replaces it if repeated.
  result_of_call: 返回值
  result_of_construct: 所得对象
  result_of_read: 属性值
  possessive: "{owner}的"
  members_of: "{owner}中各项的{member}"
  texts_of: "{owner}中各项的文本"
  long_sequence: 给定的{count}项序列
  long_mapping: 给定的{count}项字典
  its: 其{rest}
  member_of: "{owner}的{member}"
  shape_of: "{owner}的形状"
  dtype_of: "{owner}的数据类型"
  grad_of: "{owner}的梯度"
  call_count_of: "{owner}记录到的调用次数"
  len_of: "{owner}的长度"
  type_of: "{owner}的类型"
  str_of: "{owner}的文本"
  repr_of: "{owner}的 `repr`"
  elements_of: "{owner}的内容"
  exception_message: 异常消息
  # Assertions
  equal: "{subject}为{value}"
  equal_to: "{subject}等于{value}"
  unchanged: "{subject}仍为{value}"
  changed: "{subject}变为{value}"
  changed_from: "{subject}由{old_value}变为{value}"
  appended: "{subject}在末尾多出{value}"
  close: "{subject}在容差内等于{value}"
  not_equal: "{subject}不等于{value}"
  identical: "{subject}就是{value}本身"
  not_identical: "{subject}与{value}不是同一个对象"
  instance: "{subject}是{value}的实例"
  not_instance: "{subject}不是{value}的实例"
  contained: "{subject}包含{value}"
  not_contained: "{subject}不包含{value}"
  greater: "{subject}大于{value}"
  greater_equal: "{subject}不小于{value}"
  less: "{subject}小于{value}"
  less_equal: "{subject}不大于{value}"
  matches: "{subject}匹配{value}"
  "true": "{subject}为真"
  "false": "{subject}为假"
  holds: "{subject}成立"
  does_not_hold: "{subject}不成立"
  none: "{subject}为 `None`"
  not_none: "{subject}不为 `None`"
  passes: "{subject}通过"
  on_device: "{subject}位于{device}"
  shares_storage: "{subject}与{value}共享存储"
  called_once_with: "{subject}只记录到一次调用，实参为{value}"
  last_called_with: "{subject}记录到的最后一次调用的实参为{value}"
  called_with: "{subject}记录到实参为{value}的调用"
  not_called: "{subject}未被调用"
  raises: 抛出{error}
  propagates: 该异常传到块外
  warns: 发出{error}警告
  logs: 有日志输出
  no_logs: 没有日志输出
  with_message: "{check}，消息匹配{pattern}"
  with_tolerance: "{check}（{tolerances}）"
  more_checks: "{checks}（另有{count}项断言）"
